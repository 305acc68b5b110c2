// A row of the timeline opens to show the whole event, with the decision before it and the result after it.

const headings = { dns: "Lookup", connect: "Connection", http: "Request", login: "Login", exec: "Program", ssh: "SSH signature", sign: "Signature" };

const isOpen = (row) => !row.parts.whole.hidden;

function makeOpenable(row, run, line) {
  row.request = { ...about(run), line };
  row.addEventListener("click", ({ target }) => {
    const selecting = !target.closest(".opener") && String(getSelection());
    if (selecting || target.closest("a, .whole")) return;
    row.parts.whole.hidden = isOpen(row);
    row.parts.opener.setAttribute("aria-expanded", String(isOpen(row)));
    refresh.timeline();
  });
}

// updateWhole fetches an open row's event, and again whenever its result may have come.
async function updateWhole(row) {
  const state = `${shown.overview?.events} ${shown.run.live}`;
  if (row.complete || row.fetchedAt === state) return;
  const { parts, noResult } = await call("event", row.request);
  Object.assign(row, { complete: !noResult, fetchedAt: state });
  const missing = shown.run?.live ? "No result yet: it is still going on." : "Its result is not recorded.";
  syncRows(row.parts.whole, noResult ? [...parts, { line: missing }] : parts, {
    key: (part) => part.line,
    create: (part) => (part.fields ? newPart(part) : newNode("p", "quiet", missing)),
  });
}

function newPart({ kind, line, fields }) {
  const [section, list] = [newNode("section"), newNode("dl", "mono")];
  for (const { name, values, note } of fields) {
    const cell = newNode("dd");
    for (const value of values) {
      const node = cell.appendChild(newNode(facets.includes(name) ? "a" : "div", "theirs", value));
      if (facets.includes(name)) setLink(node, value, { [name]: value });
    }
    if (note) cell.append(newNode("i", "quiet", note));
    list.append(newNode("dt", "", name), cell);
  }
  section.append(newNode("h3", "theirs", `${Object.hasOwn(headings, kind) ? headings[kind] : capitalized(kind)}, line ${number(line)}`), list);
  return section;
}
