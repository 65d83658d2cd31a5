// Browsers restore the scroll position after Back, but not the focus. Store the activated link in
// its history entry, and focus it when that entry becomes current again.
addEventListener("click", event => {
  const link = event.target.closest("a[id]");
  if (link) history.replaceState({ linkId: link.id }, "");
});
addEventListener("hashchange", () => {
  document.getElementById(history.state?.linkId)?.focus({ preventScroll: true });
});
