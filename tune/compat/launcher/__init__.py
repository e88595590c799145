"""Ray Tune's meanings of calls that tune has too. A launched script gets these in place of tune's own."""
