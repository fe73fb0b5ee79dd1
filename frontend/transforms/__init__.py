"""The Python side of `vmap` and the derivatives. It records marker ops, which the passes in `passes/sw/` resolve.

wrapper                             the function that a transform returns; start here
batching, gradients, tangents       the public functions, and what they do in plain Python
batch_markers, gradient_markers     record a call of `vmap`, `grad` or `jvp`
custom_rules, rule_markers          `custom_vjp` and `checkpoint`, and how their calls are recorded
pullbacks                           records `vjp` and its pullback
batch_axes, gradient_arguments      argument handling that plain Python and recording share
leaves, conversion                  pytrees of arrays, and their conversion from the interpreter's values
"""
