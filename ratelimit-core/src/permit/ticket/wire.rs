//! The pieces that tickets and notes are made of. This is a stored format: see `docs/stored-format.md`.

use crate::time::Micros;

/// The script's numbers are exact below this.
const LATEST: Micros = 1 << 53;

#[derive(Default)]
pub(in crate::permit) struct Writer(pub(in crate::permit) Vec<u8>);

/// Each method returns `None` if the bytes are not what it reads.
pub(in crate::permit) struct Reader<'a>(pub(in crate::permit) &'a [u8]);

impl Writer {
    /// Writes seven bits to a byte, the lowest first. The top bit says that more follow.
    pub(in crate::permit) fn number(&mut self, mut number: u64) -> &mut Self {
        while number >= 0x80 {
            self.0.push(number.to_le_bytes()[0] | 0x80);
            number >>= 7;
        }
        self.raw(&number.to_le_bytes()[..1])
    }

    pub(in crate::permit) fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend(bytes);
        self
    }

    pub(in crate::permit) fn text(&mut self, text: &str) -> &mut Self {
        self.number(text.len() as u64).raw(text.as_bytes())
    }

    /// Writes a number with a bit for each, the first lowest.
    pub(super) fn flags<const N: usize>(&mut self, flags: [bool; N]) -> &mut Self {
        self.number(flags.iter().rfold(0, |bits, flag| bits << 1 | u64::from(*flag)))
    }

    /// Writes how many items there are, and then each. An option is a list of at most one.
    pub(super) fn list<T>(
        &mut self,
        items: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
        write: impl Fn(&mut Self, T) -> &mut Self,
    ) -> &mut Self {
        let items = items.into_iter();
        self.number(items.len() as u64);
        items.fold(self, write)
    }
}

impl Reader<'_> {
    pub(super) fn up_to(&mut self, most: u64) -> Option<u64> {
        let mut number = 0_u128;
        for shift in (0..70).step_by(7) {
            let byte = *self.0.split_off_first()?;
            number |= u128::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return number.try_into().ok().filter(|number| *number <= most);
            }
        }
        None
    }

    pub(in crate::permit) fn time(&mut self) -> Option<Micros> {
        self.up_to(LATEST)
    }

    /// Reads a position in a list of this length.
    pub(super) fn index(&mut self, length: usize) -> Option<usize> {
        usize::try_from(self.up_to(u64::MAX)?).ok().filter(|index| *index < length)
    }

    pub(super) fn raw<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    pub(super) fn text(&mut self) -> Option<String> {
        let length = self.up_to(u64::MAX)?.try_into().ok()?;
        str::from_utf8(self.0.split_off(..length)?).ok().map(Into::into)
    }

    pub(super) fn flags<const N: usize>(&mut self) -> Option<[bool; N]> {
        let bits = self.up_to((1 << N) - 1)?;
        Some(std::array::from_fn(|at| bits >> at & 1 == 1))
    }

    pub(super) fn list<T>(
        &mut self,
        most: usize,
        mut read: impl FnMut(&mut Self) -> Option<T>,
    ) -> Option<Vec<T>> {
        (0..self.up_to(most as u64)?).map(|_| read(self)).collect()
    }

    #[expect(clippy::option_option, reason = "the outer one is the error, as in every method")]
    pub(super) fn option<T>(
        &mut self,
        read: impl FnMut(&mut Self) -> Option<T>,
    ) -> Option<Option<T>> {
        Some(self.list(1, read)?.pop())
    }

    /// Reads a number as a position among these choices.
    pub(super) fn one_of<T: Clone>(&mut self, choices: &[T]) -> Option<T> {
        Some(choices[self.index(choices.len())?].clone())
    }
}
