use std::path::PathBuf;

use rust_xlsxwriter::{ExcelDateTime, Format, Workbook};
use tempfile::TempDir;

use super::*;
use crate::domain::sale::{Pauses, Sale};

const CLEAN: &str = "sale,name,stock,opens_at,pay_within,tags,price\n\
    1001,Phone 128 GB,1000,2027-11-21 20:00,15m,\"wave1,phones\",1299.50\n\
    sku-2,手办,5,,,,\n";

fn shanghai() -> Zone {
    "asia/shanghai".parse().unwrap()
}

fn saved(name: &str, bytes: impl AsRef<[u8]>) -> (TempDir, PathBuf) {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join(name);
    std::fs::write(&path, bytes).unwrap();
    (folder, path)
}

/// Reads an event's rows, with their line numbers set to 0.
fn read(name: &str, bytes: impl AsRef<[u8]>, encoding: Option<&str>) -> Result<Vec<Row>, String> {
    let (_folder, path) = saved(name, bytes);
    let rows =
        event(&path, &Reading::in_encoding(encoding).unwrap(), shanghai()).map_err(|error| format!("{error:#}"))?.0;
    Ok(rows.into_iter().map(|row| Row { line: 0, ..row }).collect())
}

fn csv(text: &str) -> Result<Vec<Row>, String> {
    read("event.csv", text, None)
}

#[test]
fn a_clean_file_gives_each_setting_in_its_one_spelling() {
    let rows = csv(CLEAN).unwrap();
    let settings = |row: &Row| row.settings.values().cloned().collect::<Vec<String>>();
    assert_eq!((rows[0].sale.as_str(), rows[0].stock), ("1001", 1_000));
    assert_eq!(settings(&rows[0]), ["Phone 128 GB", "2027-11-21T12:00:00Z", "15m", "1299.50", "wave1,phones"]);
    assert_eq!(settings(&rows[1]), ["手办", "none", "15m", "", ""]);
}

#[test]
fn files_as_people_save_them_read_as_the_clean_one() {
    let spelled = |from: &str, to: &str| CLEAN.replace(from, to);
    let headed = |header: &str| spelled("sale,name,stock,opens_at,pay_within,tags,price", header);
    let delimited = |by: &str| spelled(",", by).replace(&format!("wave1{by}"), "wave1,");
    let mut files = vec![
        format!("\u{feff}{}", spelled("\n", "\r\n")),
        spelled("\n", "\r"),
        delimited(";").replace("1299.50", "1.299,50"),
        format!("sep=\t\n{}", delimited("\t")),
        format!("Double 11, the plan\n,,,\n\n{}\n,,,\nTotal,,1005\n", spelled("\n", "\n\n")),
        headed(" SALE ,Name,Stock,Opens At,pay-within,Tags,Price (CNY)"),
        headed("商品编号,商品名称,库存,开始时间,支付时限,标签,价格（元）"),
        spelled("\n", ",remark\n"),
        spelled("1001", "1001.0"),
        spelled("1299.50", "\"¥1,299.5\""),
        spelled("wave1,phones", " wave1； phones,WAVE1"),
    ];
    files.extend(["\"1,000\"", "1 000", "1\u{a0}000", "1000.00", "\"1,000.00\""].map(|stock| spelled("1000", stock)));
    files.extend(["0:15:00", "15分钟", "15 Min"].map(|span| spelled("15m", span)));
    let times = [
        "2027/11/21 20:00:00",
        "11/21/2027 8:00 PM",
        "21.11.2027 20:00",
        "2027年11月21日 下午8:00",
        "21-Nov-2027 20:00",
        "46712.833333333",
        "2027-11-21T12:00:00Z",
        "2027-11-21 13:00 +01:00",
    ];
    files.extend(times.map(|time| spelled("2027-11-21 20:00", time)));
    for file in files {
        assert_eq!(csv(&file), csv(CLEAN), "{file}");
    }
}

#[test]
fn gbk_is_read_when_it_is_named_and_otherwise_the_message_says_how() {
    let gbk = encoding_rs::GBK.encode(CLEAN).0;
    assert_eq!(read("event.csv", &gbk, Some("GBK")), csv(CLEAN));
    assert!(read("event.csv", &gbk, None).unwrap_err().contains("--encoding gbk"));
}

#[test]
fn every_bad_row_is_named_by_its_line_and_column() {
    let file = "plan\r\n\r\nsale,stock,opens_at,pay_within,name\r\nok,5\r\n\r\na,ten,,,\"two\r\nlines\"\r\nb,1.000\r\nc,5,01/02/2027 10:00\r\n\
                d,5,,15\r\nok,5\r\n6.90123E+12,5\r\n,5\r\ne f,-1\r\ng,1,,,,000\r\nh,#N/A\r\n";
    let error = csv(file).unwrap_err();
    let wanted = [
        "line 6, column stock (B): ten is not a whole number",
        "line 8, column stock (B): in 1.000, the point could stand",
        "line 9, column opens_at (C): 01/02/2027 could be 2027-01-02 or 2027-02-01",
        "line 10, column pay_within (D): 15 has no unit",
        "line 11, column sale (A): ok is on line 4 too",
        "line 12, column sale (A): the spreadsheet has rounded",
        "line 13, column sale (A): it is empty",
        "line 14, column sale (A): the sale id contains ' '",
        "line 14, column stock (B): it must be from 0",
        "line 15, column F: it has no heading",
        "line 16, column stock (B): its formula gives #N/A",
    ];
    assert_eq!(error.lines().count(), 1 + wanted.len(), "{error}");
    assert!(error.lines().skip(1).zip(wanted).all(|(line, wanted)| line.starts_with(wanted)), "{error}");
}

#[test]
fn a_file_that_cannot_be_taken_whole_is_refused() {
    let too_many = format!("sale,stock\n{}", (0..=limits::SALES).map(|n| format!("s{n},1\n")).collect::<String>());
    for (file, cause) in [
        ("sale,amount\na,1\n", "no line has the headings sale and stock"),
        ("sale,stock\n", "no row below its header"),
        ("sale,stock,Stock\na,1,2\n", "both stand for stock"),
        ("sale,stock,name\na,1,\"open\nb,2,x\n", "line 2 opens a quotation"),
        (&too_many, "more than 5,000 sales"),
    ] {
        let error = csv(file).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_workbook_has_numbers_for_ids_and_dates_and_merged_cells() {
    let mut workbook = Workbook::new();
    workbook.add_worksheet().write(0, 0, "Notes").unwrap();
    let sheet = workbook.add_worksheet();
    let [date, time] = ["yyyy/m/d h:mm", "h:mm:ss"].map(|layout| Format::new().set_num_format(layout));
    sheet
        .write(0, 0, "Double 11")
        .unwrap()
        .write_row(2, 1, ["sale", "stock", "opens_at", "pay_within", "price"])
        .unwrap();
    sheet.write_row(3, 1, [6_901_234_567_890.0, 119.999_999_999_999]).unwrap().write(3, 5, 1.125).unwrap();
    sheet.write_with_format(3, 4, ExcelDateTime::from_hms(0, 15, 0).unwrap(), &time).unwrap();
    sheet.write(4, 1, "b").unwrap().write(4, 2, 7).unwrap().merge_range(3, 3, 4, 3, "", &date).unwrap();
    sheet.write_with_format(3, 3, ExcelDateTime::parse_from_str("2027-11-21 20:00:00").unwrap(), &date).unwrap();
    let same =
        "sale,stock,opens_at,pay_within,price\n6901234567890,120,2027-11-21 20:00,15m,1.1250\nb,7,2027-11-21 20:00\n";
    assert_eq!(read("event.XLSX", workbook.save_to_buffer().unwrap(), None).unwrap(), csv(same).unwrap());
}

#[test]
fn what_is_exported_stays_text_and_reads_back_the_same() {
    let texts = [
        "=1+1",
        "+86",
        "-x",
        "@a",
        "'=quoted",
        "'plain",
        "00123",
        "1.0",
        "1E+5",
        "12345678901234567890",
        "1-2",
        "a,\"b\"",
        "限量",
    ];
    let exported = texts.map(|text| {
        let settings = [("name", text), ("owner", text), ("price", "1.125"), ("opens_at", "2027-11-21T12:00:00.250Z")];
        let rules = Rules::default().with(&settings.map(|(key, value)| Assignment::read(key, value).unwrap())).unwrap();
        Exported {
            sale: Sale { id: text.parse().unwrap(), buckets: 4, rules, rules_version: 1, pauses: Pauses(0) },
            total: 9,
        }
    });
    for (name, as_workbook) in [("event.csv", false), ("event.xlsx", true)] {
        let rows = read(name, export(&exported, as_workbook).unwrap(), None).unwrap();
        assert_eq!(rows.len(), texts.len());
        for (row, Exported { sale, .. }) in rows.iter().zip(&exported) {
            assert_eq!((&row.sale, row.stock, row.buckets), (&sale.id, 9, Some(4)), "{name}");
            row.settings.iter().for_each(|(key, value)| assert_eq!(*value, sale.rules.get(key).unwrap(), "{name}"));
        }
    }
    let written = String::from_utf8(export(&exported, false).unwrap()).unwrap();
    assert!(written.contains("\n'=1+1,'=1+1,9,") && written.contains("\n'00123,"), "{written}");
}
