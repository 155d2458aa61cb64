"""Which versions are current, and so which entries are fresh.

A call names its versions when it begins, so late work and late receipts bring no old version back. A named version
comes into use. It goes out of use once a rival has been named both before and after it, and the last one in use is
current. For a call that names none:

- After `blue`, `green` there is a miss, until `set_version` picks one. Naming this week's version is thus enough to
  withhold last week's entries.
- After `green`, `blue`, `green` it gets the entries of `green`.
- After `v1`, `v2`, `v1` there is a miss. Of two versions that differ only in their numbers, the lower never puts the
  higher out of use, since a late worker looks just like a rollback.

A deposit does not contest a version that `set_version` gave: an entry under another is stale on arrival.

A version from a tool's report or a verdict becomes current. Both are in use if another was named while it was being
read, or until it is read again if its number is lower. A retired one stays retired, and puts the current one in doubt.
A higher version of a built-in verifier is current at once.

Any of a task's entries replays once its versions are current again. Beyond the eight that were certified last, a call
looks under its own stamps and 16 more sets of keys. In a fleet, lifetimes run by the database's clock.
"""
