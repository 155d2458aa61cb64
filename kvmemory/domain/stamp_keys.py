"""The stamps' keys that mean something to kvmemory itself. Each prefix is followed by a name."""

# Its holder derives from the entry with this id.
ENTRY_KEY = "entry/"
# The version is a hash of the document's text.
DOCUMENT_KEY = "document/"
# The last version of a document that has been forgotten.
FORGOTTEN = "forgotten"
# The version is a hash of the tool's schema and its declaration.
TOOL_KEY = "tool-schema/"
# After a declared tool's key. The version is a hash of its code.
CODE = "/code"
# Followed by a verifier's kind.
VERIFIER_KEY = "verifier/"
# These three are never published. Their versions are looked up on every read.
FILE_KEY = "file-sha256/"
PACKAGE_KEY = "package-version/"
# Followed by a database's path or URL, "#" and a table. The version is a hash of the table's definition.
TABLE_KEY = "table-schema/"
# The version of a file, package or table that is not there.
MISSING = "missing"
