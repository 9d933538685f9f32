//! The explanation as one HTML page that loads nothing and may run only its own script.

use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};

use super::explain::Explanation;

const BODY: &str = include_str!("page.html");
const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = include_str!("page.js");

pub fn write(out: &mut dyn Write, explanation: &Explanation) -> io::Result<()> {
    // Only `<` can end a script element, and JSON has it only in strings, which may escape it.
    let data = serde_json::to_string(explanation)?.replace('<', r"\u003c");
    let [style_hash, script_hash] =
        [STYLE, SCRIPT].map(|text| BASE64_STANDARD.encode(Sha256::digest(text)));
    write!(
        out,
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'sha256-{style_hash}'; script-src 'sha256-{script_hash}'">
<title>Portreeve: who holds which privilege</title>
<style>{STYLE}</style>
{BODY}<script id="data" type="application/json">{data}</script>
<script>{SCRIPT}</script>
</html>
"#
    )
}
