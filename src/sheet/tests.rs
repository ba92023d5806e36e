use std::path::PathBuf;

use rust_xlsxwriter::{ExcelDateTime, Format, Formula, Workbook, Worksheet};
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
fn a_word_in_place_of_a_price_is_refused() {
    for word in ["TBD", "NaN", "inf", "$"] {
        let error = csv(&format!("sale,stock,price\nphone,5,{word}\n")).unwrap_err();
        assert!(error.contains("line 2, column price (C)"), "{word}: {error}");
    }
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

/// A workbook with these headings on its first line, and what `fill` writes below them.
fn workbook(headings: &[&str], fill: impl FnOnce(&mut Worksheet)) -> Vec<u8> {
    let mut workbook = Workbook::new();
    fill(workbook.add_worksheet().write_row(0, 0, headings.iter().copied()).unwrap());
    workbook.save_to_buffer().unwrap()
}

/// The one row of a workbook in which `column` holds a number with a format.
fn formatted(column: &str, number: f64, format: &str) -> Result<Vec<Row>, String> {
    let headings = ["sale", "stock", "opens_at", "closes_at", "pay_within", "price"];
    let file = workbook(&headings, |sheet| {
        let place = headings.iter().position(|heading| *heading == column).unwrap() as u16;
        sheet.write(1, 0, "a").unwrap().write(1, 1, 5).unwrap();
        sheet.write_with_format(1, place, number, &Format::new().set_num_format(format)).unwrap();
    });
    read("event.xlsx", file, None)
}

#[test]
fn a_number_means_what_its_format_showed() {
    assert_eq!(formatted("sale", 123.0, "0000000").unwrap()[0].sale.as_str(), "0000123");
    assert_eq!(formatted("sale", 123.0, "0_);[Red](0)").unwrap()[0].sale.as_str(), "123");
    assert_eq!(formatted("stock", 1200.0, "#,##0\" pcs\"").unwrap()[0].stock, 1_200);
    assert_eq!(formatted("stock", 1200.0, "0.0,\"k\"").unwrap()[0].stock, 1_200);
    assert_eq!(formatted("price", 19.9, "\"¥\"#,##0.00").unwrap()[0].settings["price"], "19.90");
    assert_eq!(formatted("opens_at", 46_712.0, "yyyy-mm-dd").unwrap()[0].settings["opens_at"], "2027-11-20T16:00:00Z");
    assert_eq!(
        formatted("closes_at", 46_712.0, "yyyy-mm-dd hh:mm").unwrap()[0].settings["closes_at"],
        "2027-11-20T16:00:00Z"
    );
    for (column, number, format, cause) in [
        ("sale", 123.0, "\"SKU-\"0000", "column sale (A): its number format"),
        ("stock", 5.0, "0\"万件\"", "column stock (B): its number format"),
        ("closes_at", 46_712.0, "yyyy-mm-dd", "the start or the end of that day"),
        ("opens_at", 46_712.5, "yyyy-mm-dd", "hides its time of day"),
        ("pay_within", 0.625, "h:mm", "could be hours and minutes"),
    ] {
        let error = formatted(column, number, format).unwrap_err();
        assert!(error.contains(cause), "{format}: {error}");
    }
}

#[test]
fn a_formula_that_was_never_calculated_is_refused_where_it_is_read() {
    let with_formula_in = |column| {
        let fill = |sheet: &mut Worksheet| {
            _ = sheet.write(1, 0, "a").unwrap().write(1, 1, 5).unwrap().write(1, column, Formula::new("=10*12"))
        };
        read("event.xlsx", workbook(&["sale", "stock", "remark"], fill), None)
    };
    assert!(with_formula_in(1).unwrap_err().contains("line 2, column stock (B): its formula was never calculated"));
    assert_eq!(with_formula_in(2).unwrap()[0].stock, 5);
}

#[test]
fn a_hidden_row_is_marked_in_an_event_and_refused_in_a_list() {
    let file = workbook(&["sale", "stock", "units", "buyer"], |sheet| {
        sheet.write_row(1, 0, ["a", "1", "1", "ann"]).unwrap().write_row(2, 0, ["b", "2", "2", "bob"]).unwrap();
        sheet.set_row_hidden(2).unwrap();
    });
    assert_eq!(Vec::from_iter(read("event.xlsx", &file, None).unwrap().iter().map(|row| row.is_hidden)), [false, true]);
    let (_folder, path) = saved("list.xlsx", file);
    for error in [restocks(&path, &Reading::default()).unwrap_err(), buyers(&path, &Reading::default()).unwrap_err()] {
        assert!(format!("{error:#}").contains("line 3 is hidden"), "{error:#}");
    }
}

#[test]
fn what_could_be_read_in_two_ways_is_refused() {
    for (file, cause) in [
        (
            "sale,name,stock\na,\"Big TV,1\nb,x,2\nc,Screen 24\",3\nd,y,4\n",
            "line 2, column B: a quotation opens here and ends on line 4",
        ),
        ("sale,stock,name\na,1,\"Big\nb,2,\"fine, really\"\n", "line 2, column C: a quotation opens here"),
        ("sale,stock,pay_within\na,1,15:00\n", "line 2, column pay_within (C): it could be hours"),
        ("sale,stock,end\na,1,2099-11-22\n", "line 2, column end (C): 2099-11-22 could mean"),
        ("sale,库存（万件）\na,1\n", "line 1, column 库存（万件） (B): its remark changes"),
        ("sale,Stock (000s)\na,1\n", "its remark changes"),
        ("sale,stock,价格（分）\na,1,990\n", "its remark changes"),
        ("sale,stock,Start (PST)\na,1,2099-11-22 10:00\n", "its remark is no zone"),
    ] {
        let error = csv(file).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_heading_gives_its_times_their_zone() {
    for (remark, time) in [
        ("UTC", "10"),
        ("GMT+2", "08"),
        ("UTC-05:00", "15"),
        ("北京时间", "02"),
        ("Asia/Tokyo", "01"),
        ("optional", "02"),
    ] {
        let rows = csv(&format!("sale,stock (pcs),Start ({remark})\na,1,2099-11-22 10:00\n")).unwrap();
        assert_eq!(rows[0].settings["opens_at"], format!("2099-11-22T{time}:00:00Z"), "{remark}");
    }
}

#[test]
fn a_shops_own_export_is_read_once_its_columns_are_named() {
    let file = "Handle,Title,Body (HTML),Variant SKU,Variant Inventory Qty,Variant Price,Image Src\n\
        tee,Tee,\"<p>Soft, light,\nand blue</p>\",'1001,40,US$ 19.99,a.png\ntee,,,,,,b.png\ncap,Cap,,cap-1,7,\"5,50 EUR\",c.png\n";
    assert!(
        csv(file)
            .unwrap_err()
            .contains("--column stock=HEADING. The file has: Handle, Title, Body (HTML), Variant SKU")
    );
    let (_folder, path) = saved("products.csv", file);
    let named = |columns| {
        event(&path, &Reading::default().with_columns(columns).unwrap(), shanghai())
            .map_err(|error| format!("{error:#}"))
    };
    let rows = named("sale=variant sku; stock=Variant Inventory Qty; price=Variant Price").unwrap().0;
    let brief = |row: &Row| format!("{} {} {} {}", row.sale, row.settings["name"], row.stock, row.settings["price"]);
    assert_eq!(Vec::from_iter(rows.iter().map(brief)), ["1001 Tee 40 19.99", "cap-1 Cap 7 5.50"]);
    assert!(
        named("sale=Variant SKU; stock=Variant Inventory Qty; price=Cost").unwrap_err().contains("no heading Cost")
    );
}

#[test]
fn a_small_file_that_unpacks_large_is_refused() {
    let long = "x".repeat(32_767);
    let repeated =
        workbook(&["sale", "stock"], |sheet| (1..2_100).for_each(|row| _ = sheet.write(row, 0, &long).unwrap()));
    assert!(read("event.xlsx", repeated, None).unwrap_err().contains("unpacks to more than 64 MB"));
    assert!(csv(&"a\n".repeat(3_000_000)).unwrap_err().contains("more than 100,000 lines"));
}
