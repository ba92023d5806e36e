-- An attached system's lost orders, and what was done about them. The id is the note's hash.
CREATE TABLE stockroom_order_notes (
    id VARBINARY(64) NOT NULL PRIMARY KEY,
    note LONGTEXT NOT NULL
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;
