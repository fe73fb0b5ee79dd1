"""The PyTorch front end, which translates FX graphs of ATen operators to `sw`. No module outside it imports torch.

Start at `backend.py` for `torch.compile`, or at `from_torch.py` for `torch.export`.

schedule, subgraph, host    split a graph into native subgraphs and the Python that calls them
translation, ops/           translate one operator
replacements, resizing      replace or avoid the functions that AOTAutograd would decompose wrongly
encoder_layer, recurrent    decompose the fused operators of `nn.TransformerEncoderLayer` and of RNNs
interpreter, flex           translate higher-order operators
refusals, overlap           find the calls that ATen would refuse, and guard how written arguments overlap
dtypes, symbols, scalars    convert torch's dtypes and symbolic numbers
freezing, packing, updates  fold constants, prepack weights, and update arguments in place
folds/                      keep folded constants until their weights are written
precompiled, pickling       save compiled graphs in torch's caches
floats                      key and guard those graphs by the floats that they depend on
launcher, device_launcher   call the compiled code on torch's tensors
"""
