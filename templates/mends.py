"""The words that the making of a request adds or edits.

A request is a function of the history alone, and every later request repeats these words (P3). So
they are constants, which no `Wording` overrides.
"""

# The result of a tool call that the history left without one.
ABORTED = "aborted"

# The result of a tool that gave no text, for a provider that refuses a blank result.
NO_OUTPUT = "(No output.)"

# The user's turn that opens a history whose start was trimmed away.
START_LEFT_OUT = "(Earlier messages are left out.)"

# The user's turn, where a provider needs one and the history has none or a blank one.
NO_INPUT = "(No message.)"

# The one argument of a call whose real arguments were cut off. Its value is what there was of them.
UNREADABLE_ARGUMENTS = "unreadable_arguments"

# It opens a line of names. `body` takes the caller's fixed tools out of that line.
TOOLS_REMOVED = "These tools have been removed. Do not call them, even if you can still see them: "
