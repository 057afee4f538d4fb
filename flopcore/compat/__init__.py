"""Drop-in replacements for other counters: `thop`, `paddle` and `calflops`.

Each has its original's signatures, prices and printed summaries, and imports only its own
framework.
"""
