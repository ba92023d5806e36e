-- An attached system's lost orders, and what was done about them. The id is the note's hash.
CREATE TABLE stockroom_order_notes (
    id TEXT NOT NULL PRIMARY KEY,
    note TEXT NOT NULL
);

-- At most this many of a record's units count towards an approval threshold. The default stands for an unknown number.
ALTER TABLE stockroom_audit ADD COLUMN units BIGINT NOT NULL DEFAULT 1000000001;
CREATE INDEX stockroom_audit_units ON stockroom_audit (created_at, units);
