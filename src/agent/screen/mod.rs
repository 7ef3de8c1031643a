//! The X11 display that the agent's `DISPLAY` names. Applications that are not opened are neither shown nor given input.

mod input;
mod keyboard;
mod picture;
mod windows;

use x11rb::connection::Connection;
use x11rb::errors::{ConnectionError, ReplyError};
use x11rb::protocol::xproto::{ConnectionExt, Window};
use x11rb::rust_connection::RustConnection;

use crate::policy::Applications;
use crate::ssh::link::View;
use crate::ssh::refusal::Refusal;

pub(super) struct Screen {
    display: RustConnection,
    root: Window,
    applications: Applications,
}

impl Screen {
    pub fn open(applications: Applications) -> Result<Screen, Refusal> {
        let no_screen = |cause: String| {
            Refusal::unavailable(format!("the agent has no screen (it needs DISPLAY, and perhaps XAUTHORITY): {cause}"))
        };
        let (display, number) = x11rb::connect(None).map_err(|error| no_screen(error.to_string()))?;
        let root =
            display.setup().roots.get(number).ok_or_else(|| no_screen(format!("there is no screen {number}")))?.root;
        Ok(Screen { display, root, applications })
    }

    /// The open applications' windows, and a PNG of the screen in which all else is black.
    pub fn observe(&self) -> Result<(View, Vec<u8>), Refusal> {
        let (view, picture) = self.frozen(|| {
            let stack = self.stack()?;
            let (picture, focus) = (self.picture(&stack)?, self.keyboard_target(&stack)?);
            let shown = stack.iter().rev().filter(|top| top.is_open && !top.is_popup);
            let windows = shown.map(|top| self.describe(top, focus == Some(top.frame))).collect::<Result<_, _>>()?;
            Ok((View { width: picture.width, height: picture.height, windows }, picture))
        })?;
        Ok((view, picture.into_png().map_err(|error| Refusal::unavailable(format!("the screenshot failed: {error}")))?))
    }

    /// No other client runs meanwhile, so no window can move or take the focus between a check and what follows it.
    fn frozen<T>(&self, work: impl FnOnce() -> Result<T, Refusal>) -> Result<T, Refusal> {
        self.display.grab_server()?.check()?;
        let outcome = work();
        self.display.ungrab_server()?.check()?;
        outcome
    }
}

impl From<ReplyError> for Refusal {
    fn from(error: ReplyError) -> Refusal {
        Refusal::unavailable(format!("the host's X server failed: {error}"))
    }
}

impl From<ConnectionError> for Refusal {
    fn from(error: ConnectionError) -> Refusal {
        ReplyError::from(error).into()
    }
}
