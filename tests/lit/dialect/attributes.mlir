// The verifier's rules for `sw.*` and `stepwell.*` attributes. It reports the first bad attribute of each op.
// RUN: stepwell-opt %s --split-input-file --verify-diagnostics

// Each attribute in its proper place. Attributes with other prefixes are never checked.

func.func @arguments(
    %rows: i64, %columns: i64,
    %x: tensor<?x3x?xf32> {sw.sizes = [0, 1]},
    %a: memref<?xf32> {sw.overlaps = 0, sw.length = [array<i64: 3, 0, 1>, array<i64: 5>]},
    %empty: memref<?xf32> {sw.fresh, sw.length = [], mine.overlap = "any"}) attributes {swift.note} {
  return
}

func.func private @python(i64) attributes {sw.callback = 0}
func.func private @gpu_launch(i64) attributes {sw.callback = -10}
func.func private @c(i64, memref<?xf64>) attributes {sw.native = true}
func.func private @mark() attributes {sw.module = "encoder.0"}
func.func private @launch(index) attributes {stepwell.kernel = @kernel, stepwell.least_shared = 4}
func.func private @pick() attributes {stepwell.routine = "pick", stepwell.subroutine}
func.func private @argsort() attributes {stepwell.routine = "argsort", stepwell.longest = 16, stepwell.tied = "float64"}
llvm.func @lowered() attributes {stepwell.subroutine, stepwell.longest = 16} {
  llvm.return
}

func.func private @kernel(%n: i64, %x: f32, %y: memref<4xf32>) attributes {stepwell.polls} {
  scf.for %i = %n to %n step %n : i64 {
  } {stepwell.uninterrupted}
  scf.forall (%task) in (8) {
  } {stepwell.least_shared = 2}
  linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["reduction"]}
      outs(%y : memref<4xf32>) attrs = {stepwell.ordered} {
  ^bb0(%old: f32):
    linalg.yield %x : f32
  }
  builtin.unrealized_conversion_cast to f32 {sw.variable = 1}
  return
}

// -----

// Unknown names. If this first one were ignored, passes would assume that the two buffers never alias.

// expected-error @+1 {{attribute 'sw.overlap' of argument 1 is unknown; did you mean 'sw.overlaps'?}}
func.func private @typo(memref<?xf32> {sw.overlaps = 0}, memref<?xf32> {sw.overlap = 0})

// expected-error @+1 {{attribute 'sw.subroutine' is unknown; did you mean 'stepwell.subroutine'?}}
func.func private @wrong_prefix() attributes {sw.subroutine}

// expected-error @+1 {{attribute 'sw.size' of result 0 is unknown; did you mean 'sw.sizes'?}}
func.func private @on_a_result(i64) -> (tensor<?xf32> {sw.size = [0]})

func.func @on_ops(%x: f32) {
  // expected-error @+1 {{'sw.neg' op attribute 'sw.xyz' is unknown}}
  %0 = "sw.neg"(%x) {sw.xyz} : (f32) -> f32
  // expected-error @+1 {{'arith.negf' op attribute 'stepwell.xyz' is unknown}}
  %1 = arith.negf %x {stepwell.xyz} : f32
  return
}

// -----

// expected-error @+1 {{'builtin.module' op attribute 'sw.version' is unknown}}
module attributes {sw.version = 1} {}

// -----

// Known names in the wrong place.

// expected-error @+1 {{attribute 'sw.overlaps' of argument 0 belongs on a memref argument}}
func.func private @on_a_tensor(tensor<4xf32> {sw.overlaps = 0})

// expected-error @+1 {{attribute 'sw.sizes' of argument 0 belongs on a tensor or memref argument}}
func.func private @on_a_scalar(f32 {sw.sizes = []})

// expected-error @+1 {{attribute 'sw.fresh' of result 0 belongs on a memref argument}}
func.func private @on_a_result(memref<?xf32>) -> (memref<?xf32> {sw.fresh})

// expected-error @+1 {{attribute 'sw.overlaps' belongs on a memref argument}}
func.func private @on_the_function(memref<?xf32>) attributes {sw.overlaps = 0}

// expected-error @+1 {{attribute 'stepwell.polls' of argument 0 belongs on a function}}
func.func private @on_an_argument(i64 {stepwell.polls})

// expected-error @+1 {{attribute 'sw.callback' belongs on a function without a body}}
func.func private @with_a_body() attributes {sw.callback = 0} {
  return
}

func.func @on_ops(%n: i64) {
  // expected-error @+1 {{attribute 'stepwell.ordered' belongs on a linalg.generic}}
  scf.for %i = %n to %n step %n : i64 {
  } {stepwell.ordered}
  // expected-error @+1 {{attribute 'stepwell.least_shared' belongs on an scf.forall or a function without a body}}
  scf.for %i = %n to %n step %n : i64 {
  } {stepwell.least_shared = 2}
  // expected-error @+1 {{attribute 'stepwell.uninterrupted' belongs on an scf.for or scf.while}}
  scf.forall (%task) in (8) {
  } {stepwell.uninterrupted}
  // expected-error @+1 {{attribute 'sw.callee' belongs on a sw.flat_apply}}
  func.call @on_ops(%n) {sw.callee = @on_ops} : (i64) -> ()
  // expected-error @+1 {{attribute 'sw.variable' belongs on a builtin.unrealized_conversion_cast}}
  %0 = "sw.neg"(%n) {sw.variable = 1} : (i64) -> i64
  return
}

// -----

// Malformed values.

// expected-error @+1 {{'sw.sizes' of argument 0 must be a list with the position of an i64 argument}}
func.func private @size_is_a_float(tensor<?xf32> {sw.sizes = [1]}, f32)

// expected-error @+1 {{'sw.sizes' of argument 0 must be a list with}}
func.func private @too_few_sizes(tensor<?x?xf32> {sw.sizes = [1]}, i64)

// expected-error @+1 {{'sw.sizes' of argument 0 must be a list with}}
func.func private @sizes_are_no_list(tensor<?xf32> {sw.sizes = 1}, i64)

// expected-error @+1 {{'sw.length' of argument 0 must be a list of i64 arrays, each with a factor and then positions}}
func.func private @length_is_a_number(memref<?xf32> {sw.length = 100})

// expected-error @+1 {{'sw.length' of argument 0 must be a list of i64 arrays}}
func.func private @term_is_a_list(memref<?xf32> {sw.length = [[100]]})

// expected-error @+1 {{'sw.length' of argument 0 must be a list of i64 arrays}}
func.func private @term_has_no_factor(memref<?xf32> {sw.length = [array<i64>]})

// expected-error @+1 {{'sw.length' of argument 0 must be a list of i64 arrays}}
func.func private @no_such_argument(memref<?xf32> {sw.length = [array<i64: 1, 2>]}, i64)

// expected-error @+1 {{'sw.overlaps' of argument 0 must be an integer}}
func.func private @no_group(memref<?xf32> {sw.overlaps})

// expected-error @+1 {{'sw.callback' must be an integer}}
func.func private @boolean() attributes {sw.callback = true}

// Passes only test whether a flag is present, so this would mean the opposite of what it says.
// expected-error @+1 {{'sw.fresh' of argument 0 must be a unit attribute or true}}
func.func private @false_flag(memref<?xf32> {sw.fresh = false})

// expected-error @+1 {{'sw.module' must be a string}}
func.func private @path() attributes {sw.module = 0}

// expected-error @+1 {{'stepwell.kernel' must be the symbol of a function}}
func.func private @missing_kernel(index) attributes {stepwell.kernel = @nowhere, stepwell.least_shared = 2}

// expected-error @+1 {{'stepwell.kernel' must be the symbol of a function}}
func.func private @kernel_is_a_string(index) attributes {stepwell.kernel = "path", stepwell.least_shared = 2}

// expected-error @+1 {{'stepwell.routine' must be one of sort, argsort, pick}}
func.func private @routine() attributes {stepwell.routine = "shuffle"}

// expected-error @+1 {{'stepwell.longest' must be a positive integer}}
func.func private @longest() attributes {stepwell.longest = 0}

// expected-error @+1 {{'stepwell.tied' must be the name of a NumPy dtype}}
func.func private @tied() attributes {stepwell.tied = "f64"}

// -----

// Attributes that need another.

// expected-error @+1 {{attribute 'stepwell.kernel' needs 'stepwell.least_shared' too}}
func.func private @launch(index) attributes {stepwell.kernel = @launch}

// expected-error @+1 {{attribute 'stepwell.routine' needs 'stepwell.longest' too}}
func.func private @sort() attributes {stepwell.routine = "sort"}

// expected-error @+1 {{attribute 'stepwell.routine' needs 'stepwell.tied' too}}
func.func private @argsort() attributes {stepwell.routine = "argsort", stepwell.longest = 16}
