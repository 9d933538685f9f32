//! The explanation as one HTML page that loads nothing and may run only its own script.
//!
//! `data` and `search` put together what the page shows and searches. The script decides nothing:
//! it matches patterns that were worked out here, and follows the graph's edges.

mod data;
mod search;
mod table;

use std::io::{self, BufWriter, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::{Compression, CrcWriter, write::GzEncoder};
use sha2::{Digest, Sha256};

pub use self::data::Source;
use super::{Access, explain::Explanation};

const BODY: &str = include_str!("page.html");
const STYLE: &str = include_str!("page.css");
/// They become one module, without their imports. So each comes after those that it imports, an
/// import takes one line, and no two may declare the same name.
const MODULES: [&str; 10] = [
    include_str!("dom.js"),
    include_str!("data.js"),
    include_str!("glob.js"),
    include_str!("question.js"),
    include_str!("search.js"),
    include_str!("filters.js"),
    include_str!("answer.js"),
    include_str!("list.js"),
    include_str!("picture.js"),
    include_str!("page.js"),
];

/// Less data than this stays plain, so that it can be read without running the page.
const MOST_PLAIN_BYTES: u32 = 1_000_000;

/// The media type and the text of the element that holds the data.
fn embedded(data: &data::Data) -> io::Result<(&'static str, String)> {
    // Large data is many times its compressed size, so it is never held as text.
    let mut gzip = BufWriter::new(CrcWriter::new(GzEncoder::new(
        Vec::new(),
        Compression::new(2),
    )));
    serde_json::to_writer(&mut gzip, data)?;
    let gzip = gzip.into_inner()?;
    if gzip.crc().amount() > MOST_PLAIN_BYTES {
        let bytes = gzip.into_inner().finish()?;
        return Ok(("application/gzip", BASE64_STANDARD.encode(bytes)));
    }
    // Only `<` can end a script element, and JSON has it only in strings, which may escape it.
    let json = serde_json::to_string(data)?.replace('<', r"\u003c");
    Ok(("application/json", json))
}

pub fn write<'a>(
    out: &mut dyn Write,
    access: &'a Access<'a>,
    explanation: &Explanation,
    source: &Source,
) -> io::Result<()> {
    let (data_type, data) = embedded(&data::Data::new(access, explanation, source))?;
    let lines = MODULES.iter().flat_map(|module| module.lines());
    let lines: Vec<_> = lines.filter(|it| !it.starts_with("import ")).collect();
    let script = lines.join("\n");
    let [style_hash, script_hash] =
        [STYLE, &script].map(|text| BASE64_STANDARD.encode(Sha256::digest(text)));
    write!(
        out,
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; base-uri 'none'; form-action 'none'; style-src 'sha256-{style_hash}'; script-src 'sha256-{script_hash}'">
<title>Portreeve: who can reach what</title>
<style>{STYLE}</style>
{BODY}<script id="data" type="{data_type}">{data}</script>
<script type="module">{script}</script>
</html>
"#
    )
}
