//! A list of names that costs little more than its text.

/// The names share one buffer, because a `String` for each would add about fifty bytes to it.
#[derive(Debug, Default)]
pub struct Names {
    text: Box<str>,
    ends: Box<[u32]>,
}

impl Names {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        let starts = [&0].into_iter().chain(&self.ends);
        let ranges = starts.zip(&self.ends);
        ranges.filter_map(|(start, end)| self.text.get(*start as usize..*end as usize))
    }

    pub fn contains(&self, name: &str) -> bool {
        self.iter().any(|listed| listed == name)
    }
}

impl<S: AsRef<str>> FromIterator<S> for Names {
    fn from_iter<I: IntoIterator<Item = S>>(names: I) -> Self {
        let (mut text, mut ends) = (String::new(), Vec::new());
        for name in names {
            text.push_str(name.as_ref());
            ends.push(u32::try_from(text.len()).unwrap_or(u32::MAX));
        }
        Self {
            text: text.into(),
            ends: ends.into(),
        }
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
        assert!(names.contains("ab") && !names.contains("a"));
    }
}
