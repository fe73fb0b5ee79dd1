// RUN: stepwell-opt %s --sw-grad --sw-simplify | filecheck %s

// The tangent is computed beside the value, with the slope that reverse mode uses.
// CHECK-LABEL: func.func @sine
// CHECK-NEXT:    %[[SLOPE:.*]] = "sw.cos"(%arg0)
// CHECK-NEXT:    %[[TANGENT:.*]] = "sw.mul"(%arg1, %[[SLOPE]])
// CHECK-NEXT:    return %[[TANGENT]]
func.func @sine(%x: f64, %direction: f64) -> f64 {
  "sw.begin_grad"() {level = 1} : () -> ()
  %0 = "sw.track"(%x) {level = 1} : (f64) -> f64
  "sw.push"(%0, %direction) {level = 1} : (f64, f64) -> ()
  %1 = "sw.sin"(%0) : (f64) -> f64
  %2 = "sw.tangent"(%1) {level = 1} : (f64) -> f64
  "sw.end_grad"() {level = 1} : () -> ()
  return %2 : f64
}

// The body of a rule takes the place of the sine's derivative.
// CHECK-LABEL: func.func @own_rule
// CHECK-NEXT:    %[[PULLED:.*]] = "sw.tanh"(%arg1)
// CHECK-NEXT:    return %[[PULLED]]
func.func @own_rule(%x: f64, %seed: f64) -> f64 {
  "sw.begin_grad"() {level = 1} : () -> ()
  %0 = "sw.track"(%x) {level = 1} : (f64) -> f64
  %rule = "sw.rule"() : () -> i1
  %1 = "sw.enter"(%0, %rule) : (f64, i1) -> f64
  %2 = "sw.sin"(%1) : (f64) -> f64
  %3 = "sw.leave"(%2, %rule) : (f64, i1) -> f64
  scf.if %rule {
    %4 = "sw.cotangent"(%3) : (f64) -> f64
    %5 = "sw.tanh"(%4) : (f64) -> f64
    "sw.pull"(%1, %5) : (f64, f64) -> ()
  }
  "sw.seed"(%3, %seed) {level = 1} : (f64, f64) -> ()
  %6 = "sw.gradient"(%0) {level = 1} : (f64) -> f64
  "sw.end_grad"() {level = 1} : () -> ()
  return %6 : f64
}
