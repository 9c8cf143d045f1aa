"""One script for each view of the fleet page. `page.js` says what a view is."""
