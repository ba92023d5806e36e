//! JSON for people to read.

use anyhow::Result;
use serde::Serialize;

/// Writes compact JSON and then indents it. Writing indented JSON directly would compile each type's serializer a second time.
pub fn indented(value: &impl Serialize) -> Result<String> {
    indent(&serde_json::to_vec(value)?)
}

fn indent(compact: &[u8]) -> Result<String> {
    let mut indented = Vec::new();
    serde_transcode::transcode(
        &mut serde_json::Deserializer::from_slice(compact),
        &mut serde_json::Serializer::pretty(&mut indented),
    )?;
    Ok(String::from_utf8(indented)?)
}
