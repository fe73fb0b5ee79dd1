"""Whole programs with declared sizes: capturing, saving, loading, and swapping their parts. Start at `api.py`.

request, dims, trees                turn the arguments of `export` into a signature
origin, snapshots                   copy the module and capture the copy
capturing, running, narrowing       capture by bytecode or by running, and test what was assumed about sizes
boundaries, swapping                keep the calls of preserved children, and replace them
programs, compiling, from_ir        `ExportedProgram`, its object code, and one made from IR text
ir_results, ir_weights              the results of such a program, and its constants as weights
late_passes                         the note in saved IR that its code needs a user's passes
interface, c_header, c_prelude, c_object    the flat interface, and the header and object file for C
"""
