-- Ledger format 1. Times are milliseconds since the Unix epoch.
-- Ids are VARBINARY, because MySQL's collations merge letter case or trailing spaces.

CREATE TABLE stockroom_sales (
    sale_id VARBINARY(64) NOT NULL PRIMARY KEY,
    buckets BIGINT NOT NULL,
    rules LONGTEXT NOT NULL,
    rules_version BIGINT NOT NULL,
    pauses BIGINT NOT NULL,
    primaries LONGTEXT NOT NULL,
    created_at BIGINT NOT NULL
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;

-- Counters, so that no screen has to read order rows. A change locks its buckets before anything else.
CREATE TABLE stockroom_buckets (
    sale_id VARBINARY(64) NOT NULL,
    bucket BIGINT NOT NULL,
    epoch BIGINT NOT NULL,
    loaded BIGINT NOT NULL,
    allotted BIGINT NOT NULL,
    sold BIGINT NOT NULL,
    paid BIGINT NOT NULL,
    refused_orders BIGINT NOT NULL,
    issued BIGINT NOT NULL,
    settled BIGINT NOT NULL,
    booked BIGINT NOT NULL,
    refused BIGINT NOT NULL,
    moved BIGINT NOT NULL,
    conflicts BIGINT NOT NULL,
    highest BIGINT NOT NULL,
    holes LONGTEXT NOT NULL,
    persisted_entry VARBINARY(64) NOT NULL,
    PRIMARY KEY (sale_id, bucket)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;

-- due_at is on the payment clock below. A row added by hand never falls due.
CREATE TABLE stockroom_orders (
    order_id VARBINARY(64) NOT NULL DEFAULT (UUID()) PRIMARY KEY,
    sale_id VARBINARY(64) NOT NULL,
    buyer VARBINARY(128) NOT NULL,
    quantity BIGINT NOT NULL,
    status VARCHAR(32) NOT NULL CHECK (status IN ('unpaid', 'paid', 'released', 'refused')),
    note VARCHAR(255) NOT NULL DEFAULT '',
    entry_id VARBINARY(64) NOT NULL DEFAULT '',
    booked_at BIGINT NOT NULL DEFAULT 0,
    due_at BIGINT NOT NULL DEFAULT 9223372036854775807,
    settled_at BIGINT NOT NULL DEFAULT 0,
    live TINYINT AS (CASE WHEN status IN ('unpaid', 'paid') THEN 1 END) STORED
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;
CREATE UNIQUE INDEX stockroom_orders_one_live ON stockroom_orders
    (sale_id, buyer, live);
CREATE INDEX stockroom_orders_due ON stockroom_orders (status, due_at);

-- Append-only: every journal entry, and what each repair wrote off or adopted.
CREATE TABLE stockroom_movements (
    entry_id VARBINARY(64) NOT NULL PRIMARY KEY,
    sale_id VARBINARY(64) NOT NULL,
    bucket BIGINT NOT NULL,
    epoch BIGINT NOT NULL,
    seq BIGINT NOT NULL,
    kind VARCHAR(32) NOT NULL,
    booked BIGINT NOT NULL,
    refused BIGINT NOT NULL,
    booked_at BIGINT NOT NULL,
    body LONGTEXT NOT NULL
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;
CREATE INDEX stockroom_movements_position ON stockroom_movements (sale_id, bucket, epoch, seq);

-- The credit outbox. state is pending, settled or void.
CREATE TABLE stockroom_credits (
    credit_id VARBINARY(64) NOT NULL PRIMARY KEY,
    sale_id VARBINARY(64) NOT NULL,
    bucket BIGINT NOT NULL,
    epoch BIGINT NOT NULL,
    kind VARCHAR(32) NOT NULL,
    units BIGINT NOT NULL,
    cause VARBINARY(128) NOT NULL,
    buyer VARBINARY(128) NOT NULL,
    state VARCHAR(32) NOT NULL,
    created_at BIGINT NOT NULL,
    tried_at BIGINT NOT NULL
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;
CREATE INDEX stockroom_credits_pending ON stockroom_credits (state, tried_at);
CREATE INDEX stockroom_credits_cause ON stockroom_credits (sale_id, cause);

-- The payment clock runs only while a keeper can reach the ledger, so an outage expires nothing.
CREATE TABLE stockroom_clock (
    id BIGINT NOT NULL PRIMARY KEY,
    elapsed BIGINT NOT NULL,
    beat_at BIGINT NOT NULL
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;
INSERT INTO stockroom_clock (id, elapsed, beat_at) VALUES (1, 0, 0);

-- Messages that could not be booked. state is waiting, booked or discarded.
CREATE TABLE stockroom_set_aside (
    id VARBINARY(64) NOT NULL PRIMARY KEY,
    partition_no BIGINT NOT NULL,
    offset_no BIGINT NOT NULL,
    cause LONGTEXT NOT NULL,
    payload LONGBLOB NOT NULL,
    state VARCHAR(32) NOT NULL,
    created_at BIGINT NOT NULL
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;
CREATE INDEX stockroom_set_aside_state ON stockroom_set_aside (state, created_at);

CREATE TABLE stockroom_reconciliations (
    op_id VARBINARY(128) NOT NULL PRIMARY KEY,
    sale_id VARBINARY(64) NOT NULL,
    created_at BIGINT NOT NULL,
    report LONGTEXT NOT NULL
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;
CREATE INDEX stockroom_reconciliations_sale ON stockroom_reconciliations (sale_id, created_at);

-- Alert thresholds, owners, acknowledgements and silences. An empty sale_id stands for all sales.
CREATE TABLE stockroom_alert_notes (
    sale_id VARBINARY(64) NOT NULL,
    rule_name VARBINARY(64) NOT NULL,
    field VARBINARY(16) NOT NULL,
    setting TEXT NOT NULL,
    operator TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    PRIMARY KEY (sale_id, rule_name, field)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;

-- Each alert from firing to clearing, once for each keeper, watch or console that saw it.
CREATE TABLE stockroom_alert_log (
    id VARBINARY(64) NOT NULL PRIMARY KEY,
    sale_id VARBINARY(64) NOT NULL,
    episode LONGTEXT NOT NULL
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;
CREATE INDEX stockroom_alert_log_sale ON stockroom_alert_log (sale_id);

CREATE TABLE stockroom_watchers (
    id VARBINARY(64) NOT NULL PRIMARY KEY,
    beat_at BIGINT NOT NULL,
    state LONGTEXT NOT NULL
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;

-- Append-only and hash-chained. An outcome's intent is the seq that it answers; other records hold their own.
CREATE TABLE stockroom_audit (
    seq BIGINT NOT NULL PRIMARY KEY,
    version BIGINT NOT NULL,
    intent BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    operator LONGTEXT NOT NULL,
    action VARCHAR(32) NOT NULL,
    sale_id VARBINARY(64) NOT NULL,
    op_id VARBINARY(128) NOT NULL,
    reason LONGTEXT NOT NULL,
    outcome VARCHAR(32) NOT NULL,
    detail LONGTEXT NOT NULL,
    anchor LONGTEXT NOT NULL,
    signature LONGTEXT NOT NULL,
    prev_hash VARBINARY(64) NOT NULL,
    hash VARBINARY(64) NOT NULL
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;
CREATE INDEX stockroom_audit_op ON stockroom_audit (op_id);
CREATE INDEX stockroom_audit_intent ON stockroom_audit (intent);
CREATE INDEX stockroom_audit_action ON stockroom_audit (action);

-- The chain's last link. Appending locks it, and it shows when the log's tail has been cut off.
CREATE TABLE stockroom_audit_head (
    id BIGINT NOT NULL PRIMARY KEY,
    seq BIGINT NOT NULL,
    hash VARBINARY(64) NOT NULL
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;
INSERT INTO stockroom_audit_head (id, seq, hash) VALUES (1, 0, '');
