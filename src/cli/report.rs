//! Writes a report to a file or to standard output.

use anyhow::Result;
use clap::ValueEnum;

use super::{
    args::ReportArgs,
    exit::{Exit, usage},
    print,
};
use crate::{
    domain::text::language::{self, Language},
    records::recorder::Recording,
    report::{EventAccount, Format, SaleAccount},
    system::Stores,
};

pub async fn report(stores: Option<&Stores>, args: ReportArgs, json: bool) -> Result<Exit> {
    let by_extension = || Format::from_str(args.output.as_ref()?.extension()?.to_str()?, true).ok();
    let format = args.format.or_else(by_extension).unwrap_or(if json { Format::Json } else { Format::Html });
    let recording = args.recording.as_deref().map(Recording::open).transpose().map_err(usage)?;
    let is_recording = |output| Some(output) == args.recording.as_ref().and_then(|path| path.canonicalize().ok());
    if args.output.as_ref().and_then(|path| path.canonicalize().ok()).is_some_and(is_recording) {
        return Err(usage(anyhow::anyhow!("--output would overwrite the recording")));
    }
    if matches!(format, Format::Html | Format::Markdown) {
        let configured = stores.and_then(|stores| stores.config.console.language);
        language::choose(args.language.or(configured).or_else(Language::of_locale).unwrap_or_default());
    }
    let (written, headline) = match (&args.chosen.sale, stores) {
        (Some(sale), _) => {
            let account = SaleAccount::gather(sale, stores, recording.as_ref(), args.kept).await?;
            (format.render(&account)?, account.headline)
        }
        (None, Some(stores)) => {
            let account = EventAccount::gather(args.chosen.selection, stores, recording.as_ref(), args.kept).await?;
            (format.render(&account)?, account.headline)
        }
        (None, None) => {
            return Err(usage(anyhow::anyhow!("the report of an event needs a config that names its ledger")));
        }
    };
    print::save(args.output.as_deref(), written.as_bytes())?;
    if let Some(path) = args.output {
        print::aside(format!("Wrote {}. {headline}", path.display()));
    }
    Ok(Exit::Done)
}
