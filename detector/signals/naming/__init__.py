"""Gives each flow the name that its host used for its peer, before the signals see it.

For any row, a signal reads `name`, `domain`, `standing` and `named` from its FLOW, and the text from
`batch.names.at(row)`. Later, `context.name_text(name)` has the text of a name that a flow has carried.
A reason with a `peer` gets its `peer_name`, and says it, without its signal's help.
"""
