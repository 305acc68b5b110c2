// The list of what was blocked or monitored. A row's button only opens the dialog, because rows move as the
// list changes and the dialog does not.

function showBlocks(run, overview) {
  const { blocks } = overview;
  const monitored = blocks.some((block) => block.monitored);
  setText($("blocks-title"), monitored ? "Blocked or monitored" : "Blocked");
  setText($("blocks-note"), overview.moreBlocks ? `the ${blocks.length} seen last; for all, run postern log --blocked` : "");
  const calm = run.live ? "Nothing has been blocked so far." : "Nothing was blocked in this run.";
  setOptional($("no-blocks"), blocks.length ? "" : overview.progress < 1 ? "Reading the log…" : calm);
  syncRows($("blocks"), blocks, {
    key: (block) => `${run.id} ${block.id}`,
    refuge: $("blocks-title"),
    create: (block) => {
      const row = newRow("block-row");
      row.parts.allow.addEventListener("click", () => openAllow(run.id, block.id, row));
      return row;
    },
    update: updateBlock,
  });
}

function updateBlock(row, block) {
  const { parts } = row;
  const mended = block.remedy === "mended";
  row.dataset.remedy = block.remedy;
  parts.key.className = "key " + (mended ? "allowed" : block.monitored ? "monitored" : "blocked");
  setText(parts.subject, block.subject);
  setOptional(parts.programs, block.programs.join(", "));
  const why = block.monitored ? `Let out by monitor mode: ${block.why}` : capitalized(block.why);
  setText(parts.why, mended ? `Allowed ${block.note}` : why);
  setOptional(parts.note, mended ? "" : capitalized(block.note));
  setText(parts.count, `${number(block.count)}×`);
  setTime(parts.last, block.last, ago);
  if (block.remedy !== "allowable" && document.activeElement === parts.allow) row.focus({ preventScroll: true });
  parts.allow.hidden = block.remedy !== "allowable";
  parts.allow.setAttribute("aria-label", `Allow ${block.subject}`);
  parts.mended.hidden = !mended;
}
