"""The HTML page of `explain`, which follows a program from its source lines down to the assembly.

report                  what `explain` found in a function
page                    assembles the page from `page.html`, `page.css` and `page.js`; start here
lowering, origins       rerun the passes, and track which source line each op comes from
listings, excerpts      IR, assembly and source as text
dataflow, picture       the drawing of a graph
timing, costs           time each kernel and fallback, and rank the parts of a call
"""
