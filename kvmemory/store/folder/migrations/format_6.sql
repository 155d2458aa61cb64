-- Frozen. From format 5 to 6: the labels by which families and known values are found, and the vectors of shapes.
-- A shape with no prompt is of an older format, and deposits and `check` make those anew.

CREATE TABLE labels (
    label INTEGER NOT NULL,
    number INTEGER NOT NULL REFERENCES entries ON DELETE CASCADE,
    mask INTEGER NOT NULL,
    PRIMARY KEY (label, number, mask)
) WITHOUT ROWID;
CREATE INDEX labels_by_entry ON labels (number);
ALTER TABLE shapes ADD COLUMN prompt TEXT NOT NULL DEFAULT '';
CREATE INDEX shapes_by_scope ON shapes (scope);
CREATE INDEX shapes_by_prompt ON shapes (prompt, scope);
CREATE TABLE vectors (number INTEGER PRIMARY KEY REFERENCES shapes ON DELETE CASCADE, text INTEGER NOT NULL);
CREATE TRIGGER erase_from_vectors AFTER DELETE ON vectors BEGIN
    UPDATE texts SET body = NULL WHERE number = old.text;
END;
