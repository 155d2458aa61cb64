"""Families: one certified solution with slots, and the wordings that lead to it.

A family of queries, JSON, programs or tool calls is worked out from its entries when a task has its wording:

- `shelf.py` finds the entries, and `worked.py` cuts each into steps and values, with all that may explain each value.
- `plan.py` keeps the explanations that fit every instance, and `choosing.py` picks among the plans.
- `following.py` takes the next step, within `slot_guards.py`, `result_guards.py` and `clock.py`.
- `repeats.py` needs no family: it repeats the calls of the very same task.

Programs that differ only in their task's numbers need not have the same text, since running one shows whether it fits
the others. That takes time, so `lifting.py` does it at a deposit and `keeper.py` stores the outcome. Where a wording
has three such entries, only that counts. These are its rules.

Numbers are written in ASCII digits, with a point for decimals. Digits in a name (H2O), with a leading zero (007) or
with several points (1.2.3) are wording, and so are numbers in words. In [1,200] there are two numbers. A number's kind
is its sign, whether it is whole, and whether it has commas.

A number in a program, or in one of its strings, may stand for any of the task's numbers that has its value, whatever
the sign, or may be a constant. Other entries' copies of the program rule most of those out. Each remaining binding is
run on every certified instance, under the limits of the call's `Program`, and fits if it prints each certified output
exactly. One that fits makes a family if it uses every number that varies, or if three entries have copies of it.
Several do only if they agree on eight further sets of numbers, and they must then agree on each new instance.

A program is passed over if it only prints an answer, or if its copies differ in a worked-out number, such as 0.15 for
15%. Numbers with commas in its strings, and those in format specifications, are not lifted. A family's program lacks
the prose around it, and the comments and docstrings that hold digits.

A retired family still offers its answers to calls with a verifier, since the key may have been mistyped. The numbers on
which it failed are not answered unchecked until they pass. Once an entry is certified that it gets wrong, it answers
nobody while its entries are fresh, and another takes its place only if that also gives the entry's output.

If one of its entries failed a check or has an outdated verifier, it answers only calls with a verifier. If one is
stale, it is withheld, or found anew among the fresh ones at the next deposit. It does not answer a call that names a
stamp which none of its entries has. Entries that arrive without a deposit are examined on the wording's next use. A
wording with more than 16 entries and no family is tried again each time that they have grown by a quarter.
"""
