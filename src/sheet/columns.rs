//! The columns that are read, and the headings that people give them.

use anyhow::{Result, bail, ensure};
use strum::VariantArray;
use unicode_normalization::UnicodeNormalization;

use crate::domain::text::{sentence::sentence, zone::Zone};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, VariantArray, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Column {
    Sale,
    Name,
    Stock,
    Buckets,
    OpensAt,
    ClosesAt,
    PayWithin,
    MaxQuantity,
    MaxPerBuyer,
    HideLeft,
    Tags,
    Owner,
    Price,
    Units,
    Buyer,
}

use Column::*;

impl Column {
    /// The columns of an event's file.
    pub fn of_events() -> impl Iterator<Item = Self> {
        [Sale, Name, Stock, Buckets].into_iter().chain(Self::SETTINGS.into_iter().filter(|column| *column != Name))
    }

    /// The columns that are also keys of `set`.
    pub const SETTINGS: [Self; 10] =
        [Name, OpensAt, ClosesAt, PayWithin, MaxQuantity, MaxPerBuyer, HideLeft, Tags, Owner, Price];

    pub fn key(self) -> &'static str {
        self.into()
    }

    /// The column's aliases, in the form that `plain` returns. The column's own key wins over any alias.
    #[rustfmt::skip]
    fn other_headings(self) -> &'static [&'static str] {
        match self {
            Sale => &["saleid", "sku", "skuid", "id", "活动", "活动id", "活动编号", "商品", "商品id", "商品编号", "商品编码", "编号", "货号"],
            Name => &["title", "名称", "商品名称", "商品名", "活动名称", "品名"],
            Stock => &["total", "totalstock", "库存", "总库存", "库存量", "库存数量", "活动库存", "总量"],
            Buckets => &["bucket", "分桶", "分桶数", "分桶数量", "桶数"],
            OpensAt => &["opens", "openat", "start", "startsat", "starttime", "开始时间", "开售时间", "开抢时间", "开卖时间", "开始"],
            ClosesAt => &["closes", "closeat", "end", "endsat", "endtime", "结束时间", "截止时间", "停售时间", "结束"],
            PayWithin => &["支付时限", "付款时限", "支付期限", "付款期限", "支付时间", "支付超时"],
            MaxQuantity => &["maxqty", "限购", "限购数量", "限购数", "每单限购",  "最大数量"],
            MaxPerBuyer => &["limitperbuyer", "每人限购"],
            HideLeft => &["隐藏库存", "隐藏余量"],
            Tags => &["tag", "标签"],
            Owner => &["负责人", "责任人", "负责团队", "所有者"],
            Price => &["unitprice", "价格", "单价", "售价", "活动价", "秒杀价"],
            Units => &["quantity", "qty", "数量", "件数", "补货", "补货数量", "补货量"],
            Buyer => &["buyers", "buyerid", "user", "userid", "uid", "customer", "customerid", "买家", "买家id", "用户", "用户id"],
        }
    }

    /// The column that a heading names, and whether by the column's own key.
    pub fn headed(heading: &str) -> Option<(Self, bool)> {
        let heading = plain(heading);
        let own = Self::VARIANTS.iter().find(|column| plain(column.key()) == heading).map(|column| (*column, true));
        own.or_else(|| {
            Some((*Self::VARIANTS.iter().find(|column| column.other_headings().contains(&heading.as_str()))?, false))
        })
    }
}

const BRACKETS: [char; 4] = ['(', '（', '[', '【'];

/// Whether these words beside a number make it mean a multiple or a fraction of itself.
pub fn multiplies(words: &str) -> bool {
    const WORDS: [&str; 12] =
        ["k", "m", "thousand", "million", "hundred", "dozen", "case", "box", "boxe", "pack", "carton", "cent"];
    let is_multiple = |word: &str| {
        WORDS.contains(&word.trim_end_matches('s')) || word.trim_end_matches('s').ends_with("00") || word == "x10"
    };
    words.contains(['十', '百', '千', '万', '萬', '亿', '打', '箱', '×'])
        || words.to_lowercase().split(|c: char| !c.is_ascii_alphanumeric()).any(is_multiple)
}

/// The zone that a remark names without any doubt. An abbreviation such as CST has several meanings.
fn zone_in(remark: &str) -> Option<Zone> {
    let upper = remark.to_uppercase().replace(' ', "");
    let offset = upper.trim_start_matches("UTC").trim_start_matches("GMT");
    let (hours, minutes) =
        offset.get(1..).unwrap_or_default().split_once(':').unwrap_or((offset.get(1..).unwrap_or_default(), "00"));
    match offset.chars().next() {
        None if !upper.is_empty() => "UTC".parse().ok(),
        Some(sign @ ('+' | '-')) => offset.parse().or_else(|_| format!("{sign}{hours:0>2}:{minutes}").parse()).ok(),
        _ if ["北京时间", "北京", "东八区"].contains(&remark) => "Asia/Shanghai".parse().ok(),
        _ => remark.parse().ok().filter(|_| remark.contains('/')),
    }
}

impl Column {
    /// Reads the remark in a heading's brackets. Returns the zone that it gives a time, and fails if it changes
    /// the column's meaning in any other way.
    pub fn read_remark(self, heading: &str) -> Result<Option<Zone>> {
        const SAYS_NOTHING: [&str; 9] = ["optional", "required", "可选", "选填", "必填", "yyyy", "hh:mm", "年", "date"];
        let remark: String = heading.split_once(BRACKETS).unwrap_or_default().1.nfkc().collect();
        let remark = remark.trim_matches(|c: char| c.is_whitespace() || ")]】*".contains(c));
        match self {
            OpensAt | ClosesAt if !remark.is_empty() => {
                let (zone, lower) = (zone_in(remark), remark.to_lowercase());
                let is_harmless = SAYS_NOTHING.iter().any(|word| lower.contains(word))
                    && !["utc", "gmt", "时区"].iter().any(|word| lower.contains(word));
                ensure!(
                    zone.is_some() || is_harmless || lower == "local",
                    sentence!(
                        "its remark is no zone such as UTC, +08:00 or Asia/Shanghai. Write one, or remove the remark"
                    )
                );
                Ok(zone)
            }
            Stock | Units | MaxQuantity | MaxPerBuyer | Price
                if multiplies(remark) || (self == Price && remark == "分") =>
            {
                bail!(sentence!("its remark changes what the numbers mean. Write them in full, and remove the remark"))
            }
            _ => Ok(None),
        }
    }
}

/// Letters and digits in lower case, without a remark in brackets such as a unit.
fn plain(heading: &str) -> String {
    let before_remark = heading.split(BRACKETS).next().unwrap_or_default();
    before_remark.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}
