"""The providers' message formats, and the making of a request. No other code knows a message.

Start with `request.build_request`, which lists, sessions and adapters all call. Its stages are
`mending`, `placing` and `inlining`.

The stages are written once, for all providers. They work on `message.Message`, which says who
speaks and which tool calls and results a message holds. A `format.Format` reads one provider's
message into a `Message`, and writes new ones. A new provider is a file with a `Format`, listed in
`formats.FORMATS`.

Words used here:

- An *update* is a message of ours that states settings. An *event* is one that reports something
  else, such as a hook's output.
- A *block* is one marked section or event within a text.
- A *look-alike* is a block that someone else wrote, such as the user.
- A *run* is the messages between two replies of the model.
"""
