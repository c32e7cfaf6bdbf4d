"""Application of a study to a raw table: rename, recode, units, derive, include, index row."""
