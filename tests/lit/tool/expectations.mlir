// RUN: stepwell-opt %s --split-input-file --verify-diagnostics

func.func @placement(%x: i32) {
  %0 = "sw.exp"(%x) : (i32) -> i32 // expected-error {{'sw.exp'}}
  %1 = "sw.log"(%x) : (i32) -> i32
  // expected-error @above {{'sw.log'}}
  // expected-error-re @below {{'sw.{{sin|cos}}' op does not take int{{[0-9]+}} elements}}
  // expected-error @+2 {{'sw.tan'}}
  %2 = "sw.sin"(%x) : (i32) -> i32
  %3 = "sw.tan"(%x) : (i32) -> i32
  %4 = "sw.erf"(%x) : (i32) -> i32
  // expected-error @-1 {{'sw.erf'}}
  return
}

// -----

// expected-note @+1 {{see existing symbol definition here}}
func.func private @same()
// expected-error @+1 {{redefinition of symbol named 'same'}}
func.func private @same()
