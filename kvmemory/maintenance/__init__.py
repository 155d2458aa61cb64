"""Work on a store as a whole: audits, building state ahead, reclaiming space, and archives."""
