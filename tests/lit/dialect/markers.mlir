// Each `sw.begin_*` needs an end marker of its own kind and level, later in the same block.
// RUN: stepwell-opt %s --verify-diagnostics

func.func @nested_and_repeated() {
  "sw.begin_batch"() {level = 1, size = 8} : () -> ()
  "sw.begin_grad"() {level = 2} : () -> ()
  "sw.end_grad"() {level = 2} : () -> ()
  "sw.begin_grad"() {level = 2} : () -> ()
  "sw.end_grad"() {level = 2} : () -> ()
  "sw.end_batch"() {level = 1} : () -> ()
  return
}

func.func @no_end() {
  // expected-error @+1 {{'sw.begin_grad' op needs a sw.end_grad of level 1 later in its block}}
  "sw.begin_grad"() {level = 1} : () -> ()
  // expected-error @+1 {{'sw.begin_batch' op needs a sw.end_batch of level 2 later in its block}}
  "sw.begin_batch"() {level = 2, size = 8} : () -> ()
  return
}

func.func @end_comes_first() {
  "sw.end_grad"() {level = 1} : () -> ()
  // expected-error @+1 {{needs a sw.end_grad of level 1}}
  "sw.begin_grad"() {level = 1} : () -> ()
  return
}

func.func @end_of_another_level() {
  // expected-error @+1 {{needs a sw.end_grad of level 1}}
  "sw.begin_grad"() {level = 1} : () -> ()
  "sw.end_grad"() {level = 2} : () -> ()
  return
}

func.func @end_of_another_kind() {
  // expected-error @+1 {{needs a sw.end_grad of level 1}}
  "sw.begin_grad"() {level = 1} : () -> ()
  "sw.end_batch"() {level = 1} : () -> ()
  return
}

func.func @end_in_another_block(%condition: i1) {
  // expected-error @+1 {{needs a sw.end_grad of level 1}}
  "sw.begin_grad"() {level = 1} : () -> ()
  scf.if %condition {
    "sw.end_grad"() {level = 1} : () -> ()
  }
  return
}

func.func @one_end_for_two() {
  // expected-error @+1 {{needs a sw.end_grad of level 1}}
  "sw.begin_grad"() {level = 1} : () -> ()
  "sw.begin_grad"() {level = 1} : () -> ()
  "sw.end_grad"() {level = 1} : () -> ()
  return
}
