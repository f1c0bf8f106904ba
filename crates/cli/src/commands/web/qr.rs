//! The dashboard's link as a QR code.

use std::io::IsTerminal;

use amp_mesh_protocol::{Result, err};
use qrcode::render::unicode::Dense1x2;
use qrcode::{EcLevel, QrCode};

use crate::print;

const WHITE_ON_BLACK: &str = "\x1b[97;40m";
const USUAL_COLOURS: &str = "\x1b[0m";

pub(super) fn print(link: &str) -> Result<()> {
    let code = QrCode::with_error_correction_level(link, EcLevel::L)
        .map_err(|cause| err!(TooLarge, "cannot make a QR code of the link: {cause}"))?;
    // The blocks are the light parts, so on a terminal they get colours that suit any theme.
    let picture = code.render().dark_color(Dense1x2::Light).light_color(Dense1x2::Dark).build();
    let has_colour = std::io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let (before, after) = if has_colour { (WHITE_ON_BLACK, USUAL_COLOURS) } else { ("", "") };
    print::verbatim(&String::from_iter(
        picture.lines().map(|row| format!("{before}{row}{after}\n")),
    ))
}
