//! SSH's terminal modes (RFC 4254, section 8, and RFC 8160) as termios settings.

use std::io;
use std::os::fd::OwnedFd;

use rustix::termios::{InputModes, LocalModes, OptionalActions, OutputModes, SpecialCodeIndex, Termios};

/// Modes that mean nothing on a pseudo-terminal, such as parity, are ignored.
pub(super) fn apply(terminal: &OwnedFd, modes: &[(u8, u32)]) -> io::Result<()> {
    let mut settings = rustix::termios::tcgetattr(terminal)?;
    for &(opcode, value) in modes {
        set(&mut settings, opcode, value);
    }
    Ok(rustix::termios::tcsetattr(terminal, OptionalActions::Now, &settings)?)
}

fn set(settings: &mut Termios, opcode: u8, value: u32) {
    const NO_CHARACTER: u8 = 255;
    const OUTPUT_SPEED: u8 = 129;
    if let Some(index) = character(opcode) {
        let character = u8::try_from(value).ok().filter(|character| *character != NO_CHARACTER);
        settings.special_codes[index] = character.unwrap_or(libc::_POSIX_VDISABLE);
    } else if let Some(flag) = input_flag(opcode) {
        settings.input_modes.set(flag, value != 0);
    } else if let Some(flag) = local_flag(opcode) {
        settings.local_modes.set(flag, value != 0);
    } else if let Some(flag) = output_flag(opcode) {
        settings.output_modes.set(flag, value != 0);
    } else if opcode == OUTPUT_SPEED && value != 0 && settings.set_speed(value).is_err() {
        tracing::debug!(value, "a terminal speed is not supported");
    }
}

fn character(opcode: u8) -> Option<SpecialCodeIndex> {
    Some(match opcode {
        1 => SpecialCodeIndex::VINTR,
        2 => SpecialCodeIndex::VQUIT,
        3 => SpecialCodeIndex::VERASE,
        4 => SpecialCodeIndex::VKILL,
        5 => SpecialCodeIndex::VEOF,
        6 => SpecialCodeIndex::VEOL,
        7 => SpecialCodeIndex::VEOL2,
        8 => SpecialCodeIndex::VSTART,
        9 => SpecialCodeIndex::VSTOP,
        10 => SpecialCodeIndex::VSUSP,
        12 => SpecialCodeIndex::VREPRINT,
        13 => SpecialCodeIndex::VWERASE,
        14 => SpecialCodeIndex::VLNEXT,
        18 => SpecialCodeIndex::VDISCARD,
        _ => return None,
    })
}

fn input_flag(opcode: u8) -> Option<InputModes> {
    Some(match opcode {
        30 => InputModes::IGNPAR,
        31 => InputModes::PARMRK,
        32 => InputModes::INPCK,
        33 => InputModes::ISTRIP,
        34 => InputModes::INLCR,
        35 => InputModes::IGNCR,
        36 => InputModes::ICRNL,
        38 => InputModes::IXON,
        39 => InputModes::IXANY,
        40 => InputModes::IXOFF,
        41 => InputModes::IMAXBEL,
        #[cfg(target_os = "linux")]
        42 => InputModes::IUTF8,
        _ => return None,
    })
}

fn local_flag(opcode: u8) -> Option<LocalModes> {
    Some(match opcode {
        50 => LocalModes::ISIG,
        51 => LocalModes::ICANON,
        53 => LocalModes::ECHO,
        54 => LocalModes::ECHOE,
        55 => LocalModes::ECHOK,
        56 => LocalModes::ECHONL,
        57 => LocalModes::NOFLSH,
        58 => LocalModes::TOSTOP,
        59 => LocalModes::IEXTEN,
        60 => LocalModes::ECHOCTL,
        61 => LocalModes::ECHOKE,
        62 => LocalModes::PENDIN,
        _ => return None,
    })
}

fn output_flag(opcode: u8) -> Option<OutputModes> {
    Some(match opcode {
        70 => OutputModes::OPOST,
        72 => OutputModes::ONLCR,
        73 => OutputModes::OCRNL,
        74 => OutputModes::ONOCR,
        75 => OutputModes::ONLRET,
        _ => return None,
    })
}
