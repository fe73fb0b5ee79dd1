"""A graph after tracing has ended.

captured        `CapturedGraph`, with its guards and its cache key; start here
result_plan     ends the function, and plans how its results become Python objects
ir_text         the IR as text, recorded and simplified
outlining       moves ops into functions of their own
launcher        calls the native code, and turns a failed call into an exception
"""
