// RUN: stepwell-opt %s --sw-grad --split-input-file --verify-diagnostics

func.func private @outside(f64) -> f64

func.func @call(%a: f64) -> f64 {
  "sw.begin_grad"() {level = 1} : () -> ()
  %x = "sw.track"(%a) {level = 1} : (f64) -> f64
  // expected-error @+1 {{has no derivative}}
  %y = func.call @outside(%x) : (f64) -> f64
  "sw.seed"(%y, %a) {level = 1} : (f64, f64) -> ()
  %g = "sw.gradient"(%x) {level = 1} : (f64) -> f64
  "sw.end_grad"() {level = 1} : () -> ()
  return %g : f64
}

// -----

func.func @bits(%a: f64, %mask: i64) -> f64 {
  "sw.begin_grad"() {level = 1} : () -> ()
  %x = "sw.track"(%a) {level = 1} : (f64) -> f64
  %bits = "sw.bitcast"(%x) : (f64) -> i64
  %kept = "sw.and"(%bits, %mask) : (i64, i64) -> i64
  // expected-error @+1 {{a float made from the bits of a differentiated value has no derivative}}
  %y = "sw.bitcast"(%kept) : (i64) -> f64
  "sw.seed"(%y, %a) {level = 1} : (f64, f64) -> ()
  %g = "sw.gradient"(%x) {level = 1} : (f64) -> f64
  "sw.end_grad"() {level = 1} : () -> ()
  return %g : f64
}

// -----

func.func @bfloat16(%a: f32) -> f32 {
  "sw.begin_grad"() {level = 1} : () -> ()
  %x = "sw.track"(%a) {level = 1} : (f32) -> f32
  %narrow = "sw.cast"(%x) : (f32) -> bf16
  // expected-error @+1 {{bfloat16 has no arithmetic, and so no derivative}}
  %y = "sw.cast"(%narrow) : (bf16) -> f32
  "sw.seed"(%y, %a) {level = 1} : (f32, f32) -> ()
  %g = "sw.gradient"(%x) {level = 1} : (f32) -> f32
  "sw.end_grad"() {level = 1} : () -> ()
  return %g : f32
}

// -----

func.func @not_tracked(%a: f64) -> f64 {
  "sw.begin_grad"() {level = 1} : () -> ()
  // expected-error @+1 {{takes the result of a sw.track of its own level}}
  %g = "sw.gradient"(%a) {level = 1} : (f64) -> f64
  "sw.end_grad"() {level = 1} : () -> ()
  return %g : f64
}

// -----

func.func @late_seed(%a: f64) -> f64 {
  "sw.begin_grad"() {level = 1} : () -> ()
  %x = "sw.track"(%a) {level = 1} : (f64) -> f64
  %g = "sw.gradient"(%x) {level = 1} : (f64) -> f64
  // expected-error @+1 {{must come before the first sw.gradient}}
  "sw.seed"(%x, %a) {level = 1} : (f64, f64) -> ()
  "sw.end_grad"() {level = 1} : () -> ()
  return %g : f64
}

// -----

func.func @of_an_argument(%a: f64) -> f64 {
  "sw.begin_grad"() {level = 1} : () -> ()
  %x = "sw.track"(%a) {level = 1} : (f64) -> f64
  "sw.seed"(%x, %a) {level = 1} : (f64, f64) -> ()
  // expected-error @+1 {{takes the result of a sw.track of its own level}}
  %g = "sw.gradient"(%a) {level = 1} : (f64) -> f64
  "sw.end_grad"() {level = 1} : () -> ()
  return %g : f64
}
