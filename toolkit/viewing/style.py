"""The cards' style sheet. It names no text or page colour, so it suits light and dark themes alike."""

import re

# Every rule begins with `div.dx`, so that it touches nothing else on a page and outweighs a notebook's own rules.
# The diff is blue and orange: red and green would call the baseline's words wrong and the candidate's right.
_RULES = """
{ font-size: 13px; line-height: 1.4; text-align: left; min-width: 0; --line: rgba(128, 128, 128, .28); }
.dx-card { border: 1px solid var(--line); border-radius: 6px; margin: 0 0 8px; overflow: hidden; }
.dx-head, .dx-arm { display: flex; justify-content: space-between; align-items: baseline; gap: 12px; }
.dx-head > :last-child, .dx-arm > :last-child { flex: none; }
.dx-head { padding: 4px 10px; background: rgba(128, 128, 128, .1); }
.dx-head, .dx-arm, summary, .dx-note, .dx-outcome { overflow-wrap: anywhere; }
.dx-arm { margin-bottom: 2px; }
.dx-context, .dx-foot { padding: 4px 10px; }
.dx-foot { display: flex; flex-wrap: wrap; gap: 2px 20px; border-top: 1px solid var(--line); }
.dx-foot > * { flex: 1 1 100%; min-width: 0; }
.dx-foot > .dx-half { flex-basis: 40%; }
.dx-note { margin: 0 0 6px; }
.dx-card table { display: table; border: 0; border-collapse: collapse; margin: 0; font-size: inherit; color: inherit; }
.dx-card table tr, .dx-card table tr:nth-child(n):hover { background: none; border: 0; }
.dx-card td { border: 0; text-align: left; vertical-align: top; max-width: none; white-space: normal; }
.dx-card .dx-sides { width: 100%; table-layout: fixed; border-top: 1px solid var(--line); }
.dx-sides td { padding: 5px 10px 6px; line-height: inherit; }
.dx-sides td + td { border-left: 1px solid var(--line); }
.dx-group + .dx-group, .dx-group + details { margin-top: 5px; padding-top: 4px; border-top: 1px dashed var(--line); }
.dx-card pre { max-height: 22em; overflow: auto; padding: 0; border: 0; background: none; color: inherit; }
.dx-card pre, .dx-card code { font: 12px/1.45 var(--jp-code-font-family, ui-monospace, Menlo, Consolas, monospace); }
.dx-card pre code { padding: 0; background: none; color: inherit; word-break: normal; }
.dx-asked pre { max-height: 7em; }
del, ins, mark { border-radius: 2px; color: inherit; text-decoration: none; }
del { background: rgba(60, 140, 255, .28); }
ins { background: rgba(255, 150, 30, .32); }
mark { background: rgba(240, 215, 30, .32); }
.dx-worse { background: rgba(240, 80, 70, .26); }
.dx-better { background: rgba(40, 175, 95, .28); }
.dx-failed { box-shadow: inset 0 0 0 1px rgb(235, 90, 75); }
.dx-count { background: rgba(128, 128, 128, .2); }
.dx-worse, .dx-better, .dx-failed, .dx-count { padding: 1px 7px; border-radius: 9px;
  display: inline-block; font-size: 12px; font-weight: 600; }
.dx-dim, .dx-label, summary { color: color-mix(in srgb, currentColor 68%, transparent); font-size: 12px; }
summary .dx-dim, .dx-judge summary, summary .dx-failed { color: inherit; }
.dx-judge summary .dx-dim { opacity: .68; }
summary { cursor: pointer; }
.dx-card details { margin: 1px 0; }
details > :not(summary) { margin-left: 12px; }
details > pre { padding-left: 12px !important; }
.dx-row { display: flex; gap: 8px; align-items: baseline; }
.dx-row > :last-child { flex: 1; min-width: 0; }
.dx-label { flex: none; width: 58px; }
.dx-steps summary { overflow: hidden; white-space: nowrap; text-overflow: ellipsis; }
.dx-steps .dx-label { width: 16px; }
.dx-calls .dx-label { width: auto; }
.dx-notes, .dx-outcome, .dx-judge, .dx-vote, .dx-steps .dx-row { margin-top: 3px; margin-bottom: 3px; }
.dx-card .dx-cited { margin: 2px 0; padding: 1px 8px; border-left: 3px solid var(--line); font-size: 12px; }
.dx-cited .dx-label { width: 26px; }
.dx-card .dx-tokens { width: auto; table-layout: auto; font-size: 12px; }
.dx-tokens td { padding: 0 18px 0 0; font-variant-numeric: tabular-nums; }
.dx-tokens td + td { text-align: right; }
.dx-tokens pre { display: inline; }
"""

STYLE = "".join(
    ",".join(f"div.dx {each.strip()}" for each in selectors.split(",")) + f"{{{' '.join(body.split())}}}"
    for selectors, body in re.findall(r"([^{}]*)\{([^}]*)\}", _RULES)
)
