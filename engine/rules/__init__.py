"""The settings diff. It is pure, and baselines, dialects, sessions and adapters all follow it.

    context --render--> statements \\
                                     >--compare--> updates
    history --read----> beliefs    /

- `statements` renders each section of a context as the text that the model should have.
- `reading` finds the sections that a history mentions, and decides which the model will heed.
- `beliefs` holds what the model was last told of each section.
- `updates` compares the two, and returns what is missing. Start there.
- `amendments` writes a change to a long section as a few lines, and applies such lines.
"""
