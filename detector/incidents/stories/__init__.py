"""Stories: incidents that belong to one intrusion.

Each shard sends notes on its open incidents (`noting`). The stage after the shards ties them together
(`joining`), and the shards write the result into the incidents. A story's record follows from those alone
(`telling`), so nothing else is stored or sent.
"""
