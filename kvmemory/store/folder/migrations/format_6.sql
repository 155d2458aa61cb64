-- Frozen. From format 5 to 6: the labels by which families of queries and tool steps are found.

CREATE TABLE labels (
    label INTEGER NOT NULL,
    number INTEGER NOT NULL REFERENCES entries ON DELETE CASCADE,
    mask INTEGER NOT NULL,
    PRIMARY KEY (label, number, mask)
) WITHOUT ROWID;
CREATE INDEX labels_by_entry ON labels (number);
