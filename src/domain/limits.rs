//! Sizes past which input is refused. docs/configuration.md lists them for users.

use crate::domain::{BucketNo, Units};

pub const SALE_ID_BYTES: usize = 64;
pub const BUYER_BYTES: usize = 128;
pub const OP_ID_BYTES: usize = 128;
pub const REASON_CHARS: usize = 1_000;
pub const NAME_CHARS: usize = 64;
pub const BUCKETS: BucketNo = 4_096;
/// Far below 2^53, so that Lua's doubles hold every counter exactly.
pub const UNITS: Units = 1_000_000_000;
pub const QUANTITY: Units = 1_000_000;
/// Bounds the list of orders that Redis keeps for one buyer.
pub const UNITS_PER_BUYER: Units = 1_000;
pub const PARTITIONS: i64 = 4_096;
/// The most unarchived sales that Stockroom can run.
pub const SALES: usize = 5_000;
/// The most buckets that one event file may create.
pub const EVENT_BUCKETS: usize = 100_000;
pub const TITLE_CHARS: usize = 200;
pub const TAGS: usize = 20;
pub const PRICE: i64 = 1_000_000_000_000;
pub const SHEET_BYTES: u64 = 16 << 20;
/// A workbook's parts together, and also the text of all its cells.
pub const SHEET_UNPACKED_BYTES: u64 = 64 << 20;
pub const SHEET_LINES: usize = 100_000;
pub const SHEET_CELLS: usize = 2_000_000;
pub const ATTACHED_SALES: usize = 2_000;
pub const SALES_PER_OPERATION: usize = 10_000;
pub const ORDERS_PER_OPERATION: usize = 10_000;
pub const CHANGES_PER_PAGE: i64 = 10_000;
/// The latest audit records, which Redis keeps for a ledger that is restored.
pub const AUDIT_RECORDS_COPIED: i64 = 50_000;
pub const BODY_BYTES: usize = 16 * 1024;
/// Orders or credits in one script call, and so in one journal entry.
pub const BATCH: usize = 128;
/// Buyers named in one finding. The units are always counted in full.
pub const NAMED_BUYERS: usize = 1_000;
