// RUN: stepwell-opt %s --sw-resolve-transforms --split-input-file --verify-diagnostics

func.func @no_begin(%xs: tensor<8xf32>) -> f32 {
  // expected-error @+1 {{belongs to no transform}}
  %x = "sw.unbatch"(%xs) {level = 1} : (tensor<8xf32>) -> f32
  return %x : f32
}

// -----

func.func @another_size(%xs: tensor<7xf32>) {
  "sw.begin_batch"() {level = 1, size = 8} : () -> ()
  // expected-error @+1 {{needs one whole batch of the right size}}
  %x = "sw.unbatch"(%xs) {level = 1} : (tensor<7xf32>) -> f32
  "sw.end_batch"() {level = 1} : () -> ()
  return
}

// -----

func.func @another_size_in_a_loop_over_elements(%ns: tensor<7xi64>) {
  "sw.begin_batch"() {level = 1, size = 8} : () -> ()
  // expected-error @+1 {{needs one whole batch of the right size}}
  %n = "sw.unbatch"(%ns) {level = 1} : (tensor<7xi64>) -> i64
  %0 = "sw.iota"(%n) : (i64) -> tensor<?xi64>
  "sw.end_batch"() {level = 1} : () -> ()
  return
}

// -----

func.func @collects_on_one_path(%cs: tensor<8xi1>) {
  "sw.begin_batch"() {level = 1, size = 8} : () -> ()
  %c = "sw.unbatch"(%cs) {level = 1} : (tensor<8xi1>) -> i1
  scf.if %c {
    // expected-error @+1 {{must collect every element of the batch}}
    %0 = "sw.rebatch"(%c) {level = 1} : (i1) -> tensor<8xi1>
  }
  "sw.end_batch"() {level = 1} : () -> ()
  return
}

// -----

func.func @leak(%xs: tensor<8xf32>) -> f32 {
  "sw.begin_batch"() {level = 1, size = 8} : () -> ()
  // expected-error @+1 {{a value that differs by element leaves vmap}}
  %x = "sw.unbatch"(%xs) {level = 1} : (tensor<8xf32>) -> f32
  "sw.end_batch"() {level = 1} : () -> ()
  return %x : f32
}

// -----

func.func @outside_buffer(%buffer: memref<?xf32>, %x: f32) {
  "sw.begin_batch"() {level = 1, size = 8} : () -> ()
  // expected-error @+1 {{cannot write to an array from outside}}
  "sw.write"(%buffer, %x) {offset = 0, strides = []} : (memref<?xf32>, f32) -> ()
  "sw.end_batch"() {level = 1} : () -> ()
  return
}

// -----

func.func @foreign_op(%xs: tensor<8xf32>) {
  "sw.begin_batch"() {level = 1, size = 8} : () -> ()
  %x = "sw.unbatch"(%xs) {level = 1} : (tensor<8xf32>) -> f32
  // expected-error @+1 {{has no rule for vmap}}
  %0 = arith.negf %x : f32
  "sw.end_batch"() {level = 1} : () -> ()
  return
}
