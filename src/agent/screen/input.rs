//! Clicks and keys, sent only once it is sure that an open application gets them.

use std::time::{Duration, Instant};

use x11rb::connection::Connection;
use x11rb::protocol::xproto::{
    BUTTON_PRESS_EVENT, BUTTON_RELEASE_EVENT, ConfigureWindowAux, ConnectionExt, EventMask, GrabMode, GrabStatus,
    InputFocus, KEY_PRESS_EVENT, KEY_RELEASE_EVENT, MOTION_NOTIFY_EVENT, StackMode, Window, WindowClass,
};
use x11rb::protocol::xtest::ConnectionExt as _;
use x11rb::{CURRENT_TIME, NONE};

use super::Screen;
use super::keyboard::{Chord, Keyboard, Stroke};
use super::picture::overlap;
use super::windows::Top;
use crate::policy::GuiInput;
use crate::ssh::link::Area;
use crate::ssh::refusal::Refusal;

/// How long a window manager has to raise a window, or to pass on a click that it holds.
const SETTLE_DEADLINE: Duration = Duration::from_secs(5);
const SETTLE_POLL: Duration = Duration::from_millis(50);

impl Screen {
    pub fn act(&self, window: Option<Window>, input: &GuiInput) -> Result<(), Refusal> {
        window.map(|window| self.bring_forward(window)).transpose()?;
        let chords: Vec<Chord> = match input {
            &GuiInput::Press { x, y, button, times } => {
                return (0..times).try_for_each(|_| self.when_free(|| self.press(x, y, button)));
            }
            GuiInput::Type(text) => text.replace("\r\n", "\n").chars().map(Chord::of_character).collect(),
            GuiInput::Keys(names) => names.iter().map(|name| Chord::named(name)).collect::<Result<_, _>>()?,
        };
        self.when_free(|| self.strike(&chords))
    }

    fn bring_forward(&self, window: Window) -> Result<(), Refusal> {
        self.frozen(|| {
            if !self.stack()?.iter().any(|top| top.client == window && top.is_open) {
                return Err(Refusal::denied(format!("there is no window {window} among those that gui_observe lists")));
            }
            self.display.configure_window(window, &ConfigureWindowAux::new().stack_mode(StackMode::ABOVE))?.check()?;
            Ok(self.display.set_input_focus(InputFocus::PARENT, window, CURRENT_TIME)?.check()?)
        })?;
        let is_on_top = |stack: &[Top]| stack.iter().rfind(|top| !top.is_popup).is_some_and(|top| top.client == window);
        self.when(is_on_top, || Ok(()))
    }

    fn when_free(&self, work: impl Fn() -> Result<(), Refusal>) -> Result<(), Refusal> {
        self.when(|stack| self.applications.are_all() || self.check_not_captured(stack).is_ok(), work)
    }

    /// Does the work at a moment when the condition holds, or else when the wait is over.
    fn when(&self, is_settled: impl Fn(&[Top]) -> bool, work: impl Fn() -> Result<(), Refusal>) -> Result<(), Refusal> {
        let began = Instant::now();
        let attempt = || (is_settled(&self.stack()?) || began.elapsed() > SETTLE_DEADLINE).then(&work).transpose();
        while self.frozen(attempt)?.is_none() {
            std::thread::sleep(SETTLE_POLL);
        }
        Ok(())
    }

    fn press(&self, x: i16, y: i16, button: u8) -> Result<(), Refusal> {
        let point = Area { x: x.into(), y: y.into(), width: 1, height: 1 };
        let is_within = |window| Ok::<_, Refusal>(overlap(self.area_of(window)?, point) == point);
        if !is_within(self.root)? {
            return Err(Refusal::denied(format!("{x},{y} is not on the screen")));
        }
        if !self.applications.are_all() {
            let (stack, frame) =
                (self.stack()?, self.display.translate_coordinates(self.root, self.root, x, y)?.reply()?.child);
            let top = stack.iter().find(|top| top.frame == frame && top.is_open);
            if top.map(|top| is_within(top.client)).transpose()? != Some(true) {
                return Err(Refusal::denied(format!("no application in `gui_apps` is at {x},{y}")));
            }
            self.check_not_captured(&stack)?;
        }
        self.display.xtest_fake_input(MOTION_NOTIFY_EVENT, 0, CURRENT_TIME, self.root, x, y, 0)?;
        self.fake(BUTTON_PRESS_EVENT, button).and(self.fake(BUTTON_RELEASE_EVENT, button))
    }

    /// Sends all of the chords, or none.
    fn strike(&self, chords: &[Chord]) -> Result<(), Refusal> {
        if !self.applications.are_all() {
            let stack = self.stack()?;
            let target = self.keyboard_target(&stack)?;
            if !stack.iter().any(|top| Some(top.frame) == target && top.is_open) {
                return Err(Refusal::denied("no application in `gui_apps` has the keyboard; name a `window` first"));
            }
            self.check_not_captured(&stack)?;
        }
        let strokes = Keyboard::read(&self.display)?.strokes(chords)?;
        if !self.applications.are_all() {
            strokes.iter().try_for_each(|stroke| self.check_no_shortcut(stroke))?;
        }
        for Stroke { keys, .. } in &strokes {
            keys.iter().try_for_each(|key| self.fake(KEY_PRESS_EVENT, *key))?;
            keys.iter().rev().try_for_each(|key| self.fake(KEY_RELEASE_EVENT, *key))?;
        }
        Ok(())
    }

    /// A screen lock or a menu takes all input, wherever it is aimed. X does not say whose it is, but a menu is on top.
    fn check_not_captured(&self, stack: &[Top]) -> Result<(), Refusal> {
        let (root, mode) = (self.root, GrabMode::ASYNC);
        // On a window that is not visible, a grab never takes effect, but still reports one that is in the way.
        let unseen = self.unmapped_window()?;
        let keyboard = self.display.grab_keyboard(false, unseen, CURRENT_TIME, mode, mode)?.reply()?.status;
        let pointer =
            self.display.grab_pointer(false, unseen, EventMask::NO_EVENT, mode, mode, root, NONE, CURRENT_TIME)?;
        let is_captured = [keyboard, pointer.reply()?.status].contains(&GrabStatus::ALREADY_GRABBED);
        if is_captured && !stack.last().is_some_and(|top| top.is_popup && top.is_open) {
            return Err(Refusal::denied("another application has captured the keyboard or the pointer"));
        }
        Ok(())
    }

    /// A shortcut of the window manager would go to it, whichever window has the keyboard.
    fn check_no_shortcut(&self, stroke: &Stroke) -> Result<(), Refusal> {
        let (Some(&key), mode) = (stroke.keys.last(), GrabMode::ASYNC) else { return Ok(()) };
        let is_taken = self.display.grab_key(false, self.root, stroke.modifiers, key, mode, mode)?.check().is_err();
        self.display.ungrab_key(key, self.root, stroke.modifiers)?;
        if is_taken || stroke.is_the_servers {
            return Err(Refusal::denied("those keys are a shortcut of the desktop, which is not in `gui_apps`"));
        }
        Ok(())
    }

    /// It goes away with the connection.
    fn unmapped_window(&self) -> Result<Window, Refusal> {
        let window = self.display.generate_id().map_err(|error| Refusal::unavailable(error.to_string()))?;
        let class = WindowClass::INPUT_ONLY;
        self.display.create_window(0, window, self.root, 0, 0, 1, 1, 0, class, 0, &Default::default())?;
        Ok(window)
    }

    fn fake(&self, event: u8, detail: u8) -> Result<(), Refusal> {
        self.display.xtest_fake_input(event, detail, CURRENT_TIME, NONE, 0, 0, 0)?;
        Ok(())
    }
}
