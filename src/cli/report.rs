//! Writes a sale's report to a file or to standard output.

use anyhow::Result;
use clap::ValueEnum;

use super::{
    args::ReportArgs,
    exit::{Exit, usage},
    print,
};
use crate::{
    recorder::Recording,
    report::{Account, Format},
    stores::Stores,
};

pub async fn report(stores: Option<&Stores>, args: ReportArgs, json: bool) -> Result<Exit> {
    let by_extension = || Format::from_str(args.output.as_ref()?.extension()?.to_str()?, true).ok();
    let format = args.format.or_else(by_extension).unwrap_or(if json { Format::Json } else { Format::Html });
    let recording = args.recording.as_deref().map(Recording::open).transpose().map_err(usage)?;
    let is_recording = |output| Some(output) == args.recording.as_ref().and_then(|path| path.canonicalize().ok());
    if args.output.as_ref().and_then(|path| path.canonicalize().ok()).is_some_and(is_recording) {
        return Err(usage(anyhow::anyhow!("--output would overwrite the recording")));
    }
    let account = Account::gather(&args.sale, stores, recording.as_ref(), args.kept).await?;
    print::save(args.output.as_deref(), format.render(&account)?.as_bytes())?;
    if let Some(path) = args.output {
        print::aside(format!("Wrote {}. {}", path.display(), account.headline));
    }
    Ok(Exit::Done)
}
