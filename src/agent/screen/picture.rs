//! The screenshot. It starts black, and only the open applications' own pixels are copied into it.

use x11rb::connection::Connection;
use x11rb::protocol::shape::{ConnectionExt as _, SK};
use x11rb::protocol::xproto::{ConnectionExt, ImageFormat, ImageOrder, Window};

use super::Screen;
use super::windows::Top;
use crate::ssh::link::Area;
use crate::ssh::refusal::Refusal;

pub(super) struct Picture {
    pub width: u32,
    pub height: u32,
    rgb: Vec<u8>,
}

impl Screen {
    pub(super) fn picture(&self, stack: &[Top]) -> Result<Picture, Refusal> {
        let screen = self.area_of(self.root)?;
        let (width, height) = (screen.width.unsigned_abs(), screen.height.unsigned_abs());
        let mut picture = Picture { width, height, rgb: vec![0; 3 * width as usize * height as usize] };
        if self.applications.are_all() {
            self.copy(self.root, screen, &mut picture)?;
            return Ok(picture);
        }
        // What is read from a covered part of a window may be the cover, so each window blots out those below it.
        for top in stack {
            for part in self.outline(top.frame)? {
                picture.rows_of(overlap(part, screen)).for_each(|row| row.fill(0));
            }
            if top.is_open {
                let inside = overlap(overlap(self.area_of(top.client)?, self.area_of(top.frame)?), screen);
                for part in self.outline(top.client)? {
                    self.copy(top.client, overlap(part, inside), &mut picture)?;
                }
            }
        }
        Ok(picture)
    }

    /// The rectangles that a window covers on the screen, border included. It need not be a rectangle itself.
    fn outline(&self, window: Window) -> Result<Vec<Area>, Refusal> {
        let Area { x, y, width, height } = self.area_of(window)?;
        let border = i32::from(self.display.get_geometry(window)?.reply()?.border_width);
        if !self.display.shape_query_extents(window)?.reply()?.bounding_shaped {
            return Ok(vec![Area {
                x: x - border,
                y: y - border,
                width: width + 2 * border,
                height: height + 2 * border,
            }]);
        }
        let parts = self.display.shape_get_rectangles(window, SK::BOUNDING)?.reply()?.rectangles.into_iter();
        Ok(parts
            .map(|part| Area {
                x: x + i32::from(part.x),
                y: y + i32::from(part.y),
                width: part.width.into(),
                height: part.height.into(),
            })
            .collect())
    }

    fn copy(&self, window: Window, part: Area, picture: &mut Picture) -> Result<(), Refusal> {
        if part.width == 0 || part.height == 0 {
            return Ok(());
        }
        let corner = self.area_of(window)?;
        let (x, y, width, height) =
            ((part.x - corner.x) as i16, (part.y - corner.y) as i16, part.width as u16, part.height as u16);
        let image = self.display.get_image(ImageFormat::Z_PIXMAP, window, x, y, width, height, !0)?.reply()?;
        let row_bytes = 4 * usize::from(width);
        let is_bgrx = matches!(image.depth, 24 | 32) && self.display.setup().image_byte_order == ImageOrder::LSB_FIRST;
        if !is_bgrx || image.data.len() != row_bytes * usize::from(height) {
            return Err(Refusal::unavailable(format!(
                "a screen of depth {} cannot be read; it must be 24",
                image.depth
            )));
        }
        for (row, source) in picture.rows_of(part).zip(image.data.chunks_exact(row_bytes)) {
            for (pixel, [blue, green, red, _]) in row.as_chunks_mut().0.iter_mut().zip(source.as_chunks().0) {
                *pixel = [*red, *green, *blue];
            }
        }
        Ok(())
    }
}

impl Picture {
    pub fn into_png(self) -> Result<Vec<u8>, png::EncodingError> {
        let mut png = Vec::new();
        let mut encoder = png::Encoder::new(&mut png, self.width, self.height);
        encoder.set_color(png::ColorType::Rgb);
        let mut writer = encoder.write_header()?;
        writer.write_image_data(&self.rgb)?;
        writer.finish()?;
        Ok(png)
    }

    /// The part must lie on the screen.
    fn rows_of(&mut self, part: Area) -> impl Iterator<Item = &mut [u8]> {
        let [x, y, width, height] =
            [part.x, part.y, part.width, part.height].map(|number| number.unsigned_abs() as usize);
        let rows = self.rgb.chunks_exact_mut(3 * self.width as usize).skip(y).take(height);
        rows.filter_map(move |row| row.get_mut(3 * x..3 * (x + width)))
    }
}

pub(super) fn overlap(one: Area, other: Area) -> Area {
    let (x, y) = (one.x.max(other.x), one.y.max(other.y));
    let width = ((one.x + one.width).min(other.x + other.width) - x).max(0);
    Area { x, y, width, height: ((one.y + one.height).min(other.y + other.height) - y).max(0) }
}
