-- An attached system's lost orders, and what was done about them. The id is the note's hash.
CREATE TABLE stockroom_order_notes (
    id TEXT NOT NULL PRIMARY KEY,
    note TEXT NOT NULL
);
