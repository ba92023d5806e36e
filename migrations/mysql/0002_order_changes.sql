-- Ledger format 2: refunds, several orders for a buyer, the feed of order changes, an identity, and recovery.

-- These have no default, so that a process of format 1 can change no order: the feed would miss it.
ALTER TABLE stockroom_buckets ADD refunded BIGINT NOT NULL, ADD written_off BIGINT NOT NULL;

-- order_key tells apart a buyer's orders in a sale with a limit per buyer, and is otherwise empty.
-- A refunded order is released, with refund set to restocked or written_off. credit_id is the credit that released it.
ALTER TABLE stockroom_orders
    ADD order_key VARBINARY(32) NOT NULL DEFAULT '',
    ADD refund VARBINARY(16) NOT NULL DEFAULT '',
    ADD credit_id VARBINARY(64) NOT NULL DEFAULT '',
    DROP INDEX stockroom_orders_one_live,
    ADD UNIQUE INDEX stockroom_orders_one_live (sale_id, buyer, order_key, live);

-- One release frees up to 128 orders: the first is in cause and first_buyer, and the others are JSON pairs of an order and its buyer.
-- The new name keeps a keeper of format 1 from freeing only the first.
ALTER TABLE stockroom_credits CHANGE buyer first_buyer VARBINARY(128) NOT NULL, ADD others LONGTEXT NOT NULL DEFAULT ('[]');

UPDATE stockroom_orders SET credit_id = COALESCE((
    SELECT MIN(c.credit_id) FROM stockroom_credits c
    WHERE c.sale_id = stockroom_orders.sale_id AND c.cause = stockroom_orders.order_id AND c.kind = 'release'
), '') WHERE status = 'released';

-- Append-only. A row holds up to 1,000 changes as JSON, which are numbered without a gap up to last_seq.
CREATE TABLE stockroom_order_changes (
    last_seq BIGINT NOT NULL PRIMARY KEY,
    created_at BIGINT NOT NULL,
    body LONGTEXT NOT NULL
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;

-- published is the last change that Kafka has. backfill is 1 once the feed has the orders of format 1, and has those up to order_id.
CREATE TABLE stockroom_change_marks (
    mark VARBINARY(64) NOT NULL PRIMARY KEY,
    seq BIGINT NOT NULL,
    order_id VARBINARY(64) NOT NULL
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;
INSERT INTO stockroom_change_marks (mark, seq, order_id) VALUES ('published', 0, ''), ('backfill', 0, '');

-- Whose ledger this is, and how far it has come. Each change of stock or orders locks it last and holds it to the commit,
-- so changes are numbered in the order of commits. adopted is 1 if format 1 had sales here.
-- owed is a mark that this ledger was found to lack, as JSON. recovery names the run that is rebuilding it.
CREATE TABLE stockroom_head (
    id BIGINT NOT NULL PRIMARY KEY,
    deployment_id VARBINARY(128) NOT NULL,
    name LONGTEXT NOT NULL,
    adopted BIGINT NOT NULL,
    generation BIGINT NOT NULL,
    commits BIGINT NOT NULL,
    last_change BIGINT NOT NULL,
    logged_at BIGINT NOT NULL,
    owed LONGTEXT NOT NULL,
    recovery VARBINARY(128) NOT NULL
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;
INSERT INTO stockroom_head (id, deployment_id, name, adopted, generation, commits, last_change, logged_at, owed, recovery)
SELECT 1, '', '', CASE WHEN COUNT(*) > 0 THEN 1 ELSE 0 END, 0, 0, 0, 0, '', '' FROM stockroom_sales;

-- The feed has no rows after from_change up to to_change. What those changes led to follows them.
CREATE TABLE stockroom_recoveries (
    generation BIGINT NOT NULL PRIMARY KEY,
    from_change BIGINT NOT NULL,
    to_change BIGINT NOT NULL,
    loss LONGTEXT NOT NULL
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;

-- What a recovery could not find of a sale, until somebody decides.
CREATE TABLE stockroom_doubts (
    sale_id VARBINARY(128) NOT NULL PRIMARY KEY,
    units BIGINT NOT NULL,
    entries BIGINT NOT NULL
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;

-- Where the topic ended and the group stood when a keeper last looked, as JSON.
CREATE TABLE stockroom_queue_marks (
    id BIGINT NOT NULL PRIMARY KEY,
    marks LONGTEXT NOT NULL
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;
INSERT INTO stockroom_queue_marks (id, marks) VALUES (1, '{}');
