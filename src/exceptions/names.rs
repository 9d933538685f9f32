//! A list of names that costs little more than its text.

/// The names share one buffer, because a `String` for each would add about fifty bytes to it.
#[derive(Debug, Default)]
pub struct Names {
    text: Box<str>,
    ends: Box<[u32]>,
    /// The positions, in the order of their names.
    sorted: Box<[u32]>,
}

impl Names {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        (0..self.len()).filter_map(|position| self.get(position))
    }

    pub fn contains(&self, name: &str) -> bool {
        let name_at = |position: &u32| self.get(*position as usize);
        (self.sorted)
            .binary_search_by_key(&Some(name), name_at)
            .is_ok()
    }

    fn get(&self, position: usize) -> Option<&str> {
        let start = position
            .checked_sub(1)
            .map_or(Some(&0), |it| self.ends.get(it))?;
        self.text
            .get(*start as usize..*self.ends.get(position)? as usize)
    }
}

impl<S: AsRef<str>> FromIterator<S> for Names {
    fn from_iter<I: IntoIterator<Item = S>>(names: I) -> Self {
        let (mut text, mut ends) = (String::new(), Vec::new());
        for name in names {
            text.push_str(name.as_ref());
            ends.push(u32::try_from(text.len()).unwrap_or(u32::MAX));
        }
        let mut sorted: Box<[u32]> = (0..).take(ends.len()).collect();
        let names = Self {
            text: text.into(),
            ends: ends.into(),
            sorted: Box::default(),
        };
        sorted.sort_unstable_by_key(|position| names.get(*position as usize));
        Self { sorted, ..names }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_come_back_as_they_were_given() {
        let given = ["", "é", "ab", "", "ab"];
        let names = Names::from_iter(given);
        assert_eq!(names.iter().collect::<Vec<_>>(), given);
        assert!(given.iter().all(|name| names.contains(name)) && !names.contains("a"));
    }
}
