irdl.dialect @sw {
  irdl.operation @neg {
    %x = irdl.any
    irdl.operands(x: %x)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @abs {
    %x = irdl.any
    irdl.operands(x: %x)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @sqrt {
    %x = irdl.any
    irdl.operands(x: %x)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @floor {
    %x = irdl.any
    irdl.operands(x: %x)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @ceil {
    %x = irdl.any
    irdl.operands(x: %x)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @trunc {
    %x = irdl.any
    irdl.operands(x: %x)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @rint {
    %x = irdl.any
    irdl.operands(x: %x)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @popcount {
    %x = irdl.any
    irdl.operands(x: %x)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @add {
    %x = irdl.any
    %y = irdl.any
    irdl.operands(x: %x, y: %y)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @sub {
    %x = irdl.any
    %y = irdl.any
    irdl.operands(x: %x, y: %y)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @mul {
    %x = irdl.any
    %y = irdl.any
    irdl.operands(x: %x, y: %y)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @div {
    %x = irdl.any
    %y = irdl.any
    irdl.operands(x: %x, y: %y)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @rem {
    %x = irdl.any
    %y = irdl.any
    irdl.operands(x: %x, y: %y)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @max {
    %x = irdl.any
    %y = irdl.any
    irdl.operands(x: %x, y: %y)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @min {
    %x = irdl.any
    %y = irdl.any
    irdl.operands(x: %x, y: %y)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @and {
    %x = irdl.any
    %y = irdl.any
    irdl.operands(x: %x, y: %y)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @or {
    %x = irdl.any
    %y = irdl.any
    irdl.operands(x: %x, y: %y)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @xor {
    %x = irdl.any
    %y = irdl.any
    irdl.operands(x: %x, y: %y)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @shl {
    %x = irdl.any
    %y = irdl.any
    irdl.operands(x: %x, y: %y)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @shr {
    %x = irdl.any
    %y = irdl.any
    irdl.operands(x: %x, y: %y)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @fma {
    %x = irdl.any
    %y = irdl.any
    %z = irdl.any
    irdl.operands(x: %x, y: %y, z: %z)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @copysign {
    %x = irdl.any
    %y = irdl.any
    irdl.operands(x: %x, y: %y)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @pow {
    %x = irdl.any
    %y = irdl.any
    irdl.operands(x: %x, y: %y)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @atan2 {
    %y = irdl.any
    %x = irdl.any
    irdl.operands(y: %y, x: %x)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @exp {
    %x = irdl.any
    irdl.operands(x: %x)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @exp2 {
    %x = irdl.any
    irdl.operands(x: %x)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @expm1 {
    %x = irdl.any
    irdl.operands(x: %x)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @log {
    %x = irdl.any
    irdl.operands(x: %x)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @log2 {
    %x = irdl.any
    irdl.operands(x: %x)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @log10 {
    %x = irdl.any
    irdl.operands(x: %x)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @log1p {
    %x = irdl.any
    irdl.operands(x: %x)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @cbrt {
    %x = irdl.any
    irdl.operands(x: %x)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @sin {
    %x = irdl.any
    irdl.operands(x: %x)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @cos {
    %x = irdl.any
    irdl.operands(x: %x)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @tan {
    %x = irdl.any
    irdl.operands(x: %x)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @asin {
    %x = irdl.any
    irdl.operands(x: %x)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @acos {
    %x = irdl.any
    irdl.operands(x: %x)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @atan {
    %x = irdl.any
    irdl.operands(x: %x)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @sinh {
    %x = irdl.any
    irdl.operands(x: %x)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @cosh {
    %x = irdl.any
    irdl.operands(x: %x)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @tanh {
    %x = irdl.any
    irdl.operands(x: %x)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @asinh {
    %x = irdl.any
    irdl.operands(x: %x)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @acosh {
    %x = irdl.any
    irdl.operands(x: %x)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @atanh {
    %x = irdl.any
    irdl.operands(x: %x)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @erf {
    %x = irdl.any
    irdl.operands(x: %x)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @erfc {
    %x = irdl.any
    irdl.operands(x: %x)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @compare {
    %x = irdl.any
    %y = irdl.any
    irdl.operands(x: %x, y: %y)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @select {
    %condition = irdl.any
    %x = irdl.any
    %y = irdl.any
    irdl.operands(condition: %condition, x: %x, y: %y)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @cast {
    %x = irdl.any
    irdl.operands(x: %x)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @bitcast {
    %x = irdl.any
    irdl.operands(x: %x)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @overflows {
    %x = irdl.any
    %y = irdl.any
    irdl.operands(x: %x, y: %y)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @constant {
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @iota {
    %i64 = irdl.is i64
    irdl.operands(dynamic: variadic %i64)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @broadcast {
    %x = irdl.any
    %i64 = irdl.is i64
    irdl.operands(x: %x, dynamic: variadic %i64)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @reshape {
    %x = irdl.any
    %i64 = irdl.is i64
    irdl.operands(x: %x, dynamic: variadic %i64)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @transpose {
    %x = irdl.any
    irdl.operands(x: %x)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @slice {
    %x = irdl.any
    %i64 = irdl.is i64
    irdl.operands(x: %x, dynamic: variadic %i64)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @gather {
    %x = irdl.any
    %indices = irdl.any
    irdl.operands(x: %x, indices: variadic %indices)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @reduce {
    %x = irdl.any
    irdl.operands(x: %x)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @scan {
    %x = irdl.any
    irdl.operands(x: %x)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @matmul {
    %a = irdl.any
    %b = irdl.any
    irdl.operands(a: %a, b: %b)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @sort {
    %x = irdl.any
    irdl.operands(x: %x)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @argsort {
    %x = irdl.any
    irdl.operands(x: %x)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @partition {
    %x = irdl.any
    %ranks = irdl.any
    irdl.operands(x: %x, ranks: %ranks)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @argpartition {
    %x = irdl.any
    %ranks = irdl.any
    irdl.operands(x: %x, ranks: %ranks)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @nonzero {
    %mask = irdl.any
    %i64 = irdl.is i64
    irdl.operands(mask: %mask, dynamic: variadic %i64)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @begin_batch {
    %i64 = irdl.is i64
    irdl.operands(dynamic: variadic %i64)
  }
  irdl.operation @share {
    %buffer = irdl.any
    %i64 = irdl.is i64
    irdl.operands(buffer: %buffer, dynamic: variadic %i64)
  }
  irdl.operation @unbatch {
    %batch = irdl.any
    irdl.operands(batch: %batch)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @rebatch {
    %element = irdl.any
    %i64 = irdl.is i64
    irdl.operands(element: %element, dynamic: variadic %i64)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @end_batch {
  }
  irdl.operation @alloc {
    %i64 = irdl.is i64
    irdl.operands(dynamic: variadic %i64)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @read {
    %buffer = irdl.any
    %i64 = irdl.is i64
    irdl.operands(buffer: %buffer, dynamic: variadic %i64)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @write {
    %buffer = irdl.any
    %value = irdl.any
    %i64 = irdl.is i64
    irdl.operands(buffer: %buffer, value: %value, dynamic: variadic %i64)
  }
  irdl.operation @scatter {
    %buffer = irdl.any
    %value = irdl.any
    %positions = irdl.any
    irdl.operands(buffer: %buffer, value: %value, positions: %positions)
  }
  irdl.operation @check {
    %condition = irdl.any
    %details = irdl.any
    irdl.operands(condition: %condition, details: variadic %details)
  }
  irdl.operation @flat_apply {
    %arguments = irdl.any
    irdl.operands(arguments: %arguments)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @begin_grad {
  }
  irdl.operation @track {
    %x = irdl.any
    irdl.operands(x: %x)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @seed {
    %result = irdl.any
    %cotangent = irdl.any
    irdl.operands(result: %result, cotangent: %cotangent)
  }
  irdl.operation @gradient {
    %tracked = irdl.any
    irdl.operands(tracked: %tracked)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @push {
    %tracked = irdl.any
    %tangent = irdl.any
    irdl.operands(tracked: %tracked, tangent: %tangent)
  }
  irdl.operation @extent {
    %buffer = irdl.any
    %i64 = irdl.is i64
    irdl.operands(buffer: %buffer, dynamic: variadic %i64)
  }
  irdl.operation @tangent {
    %x = irdl.any
    irdl.operands(x: %x)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @end_grad {
  }
  irdl.operation @rule {
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @enter {
    %x = irdl.any
    %rule = irdl.any
    irdl.operands(x: %x, rule: %rule)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @leave {
    %x = irdl.any
    %rule = irdl.any
    irdl.operands(x: %x, rule: %rule)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @cotangent {
    %x = irdl.any
    irdl.operands(x: %x)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @pull {
    %argument = irdl.any
    %cotangent = irdl.any
    irdl.operands(argument: %argument, cotangent: %cotangent)
  }
  irdl.operation @surrogate {
    %x = irdl.any
    %formula = irdl.any
    irdl.operands(x: %x, formula: %formula)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @slope {
    %x = irdl.any
    %derivative = irdl.any
    irdl.operands(x: %x, derivative: %derivative)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @root {
    %x = irdl.any
    %square = irdl.any
    irdl.operands(x: %x, square: %square)
    %result = irdl.any
    irdl.results(result: %result)
  }
  irdl.operation @fft {
    %real = irdl.any
    %imag = irdl.any
    irdl.operands(real: %real, imag: %imag)
    %result = irdl.any
    irdl.results(result: %result)
  }
}
