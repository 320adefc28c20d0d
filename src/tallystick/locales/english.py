"""The English of every reason, by its code. The catalogues translate these texts.

Codes are stored, so a code keeps its meaning and its parameters for good. A pair of texts is a singular and a plural,
chosen by the parameter `n`.
"""

from tallystick.locales.english_findings import CLAUSES, PHRASES, WHOLE_FINDINGS
from tallystick.locales.english_notes import NOTES

REASONS: dict[str, str | tuple[str, str]] = {
    **NOTES,
    **CLAUSES,
    **PHRASES,
    **WHOLE_FINDINGS,
    # Parts of reasons
    "text": "{text}",
    "sentences": "{first} {second}",
    "named": "{name}: {finding}",
    "and": "{first} and {second}",
    "cases": ("{n:,} case", "{n:,} cases"),
    "some_cases": "{some:,} of {cases}",
    "scored_cases": "{scored:,} scored of {cases}",
    "points": "{points} points",
    "not_known": "not known",
    "at_least": "at least {figure}",
    "at_most": "at most {figure}",
    "no_worse": "no worse than {figure}",
    "replies_within": "at least {figure} of replies are within it",
    "latency": "latency",
    "cost": "cost",
    # Reasons of the gate's rules
    "no_cases": "The slice has no cases. Add some, or correct its definition.",
    "none_scored": "None of the slice's {cases} was scored.",
    "scored": "Scored {scored:,} of {cases}; at least {least} must be.",
    "unscored_allowed": "{some} could not be scored in full, within the {limit} allowed.",
    "unscored_errors": "{some} could not be scored in full. Fix the errors and run again.",
    "unscored_abstained": (
        "{some} could not be scored in full. Label them with `tallystick judge label`, and run again."
    ),
    "failures": "{some} failed; the limit is {limit}.",
    "regressions": "{some} passed every try with the baseline and now fail; the limit is {limit}.",
    "more_open": "Unscored or missing trials leave {more:,} more open.",
    "bound": "With 95% confidence: {bound}.",
    "bound_with_unscored": "With 95% confidence, counting what is unscored against it: {bound}.",
    "score_the_rest": "Scoring the rest could settle it.",
    "score_or_label": "Scoring the rest, or labelling abstentions with `tallystick judge label`, could settle it.",
    "measure_the_rest": (
        "Knowing it for every reply (for recorded outputs, from a column of that name) could settle it."
    ),
    "more_cases": "About {more:,} more cases like these would settle it.",
    "too_close": "This close to the bar, no likely number of cases would settle it.",
    "pass_rate": "The pass rate is {seen} on {cases}; the bar is {bar}.",
    "class_ratio": "The {ratio} is {seen} on {cases}; the bar is {bar}.",
    "precision": "precision",
    "recall": "recall",
    "f1": "F1 score",
    "never_predicted": "No reply gave this class or field, so it has no precision.",
    "mean": "The mean is {seen} on {cases}; the bar is {bar}.",
    "mean_under": "The mean is {seen} on {cases}; the limit is {bar}.",
    "mean_drop": "The mean is {change} from the baseline's on {cases}; it may drop by {limit}.",
    "mean_rise": "The mean is {change} from the baseline's on {cases}; it may rise by {limit}.",
    "mean_change_unknown": "No case has this score on both sides; it may get worse by {limit}.",
    "not_measured": "None of the slice's cases counts towards this rule.",
    "no_such_score": "None of {cases} has this score within its range. Check its name, and the check's `range`.",
    "only_measured": "Some trials have only scores. Put a rule under `scores`, or give their check a `threshold`.",
    "pass_hat_k": "pass^{k} is {seen} on {cases}; the bar is {bar}.",
    "drop": "The pass rate is {change} from the baseline's on {cases}; it may drop by {limit}.",
    "drop_unknown": "No case was scored on both sides; it may drop by {limit}.",
    "win_rate": "The win rate is {seen} on {cases}; the bar is {bar}.",
    "win_rate_unknown": "No case was compared with the baseline; the bar is {bar}.",
    "flaky": "{seen} of cases both passed and failed; the limit is {limit}.",
    "refused": "Refused {seen} of what should be answered; the limit is {limit}.",
    "refused_unknown": "No case that should be answered was scored.",
    "tail": "The p{level} {measure} is {seen}; the limit is {limit}.",
    "floor": "{finding} {how}, give it a bar of its own, or list it under `report_only`.",
    "floor_by_judge": "By the judge's word it is surely short of that bar. Label it with `tallystick judge label`",
    "floor_missed": "It has no rule of its own, and is surely short of that bar. Improve it",
    "floor_unscored": "Counting what is unscored against it, it is surely short of that bar. Score the rest",
    "stopped": "The run stopped after {some}, before this was settled.",
    "settled_early": "Settled early, after {some}.",
    "predicted": "Run {run} had {same} on these cases, and {whole} on all.",
    # Reasons that rest on a judge
    "unfound_refusals": "Allowing for refusals that no phrase finds: at most {bound}.",
    "add_refusal_judge": "Add cases, or a judge with `decides_refusal: true`.",
    "calibration_waived": "The judge's calibration is waived.",
    "by_judge": "By the judge's word: {finding}",
    "errors_allowed_for": (
        "The judge's errors are allowed for, at a rate of up to {rate}; with 95% confidence, {bound}."
    ),
    "corrected": "Corrected by the labels on {cases}, it is {figure}; with 95% confidence, {bound}.",
    "more_labels": "`tallystick judge label` says how many more labels would settle it.",
    "false_passes": "The judge's false passes are at most {bound}.",
    "false_passes_too_many": (
        "The judge's false passes are at most {bound}, and a count needs {limit} or less. Label more, or improve the "
        "judge."
    ),
    "hidden_faults": (
        "The judge's false passes are at most {bound}, and the sample suggests {more} more faults among the rest. "
        "Label those too."
    ),
    "false_fails": (
        "The judge's false passes are at most {bound}, but its false fails are many, or unmeasured. Label the failures."
    ),
    "judge_version": "{name} (version {version})",
    "uncalibrated": "But {judges} is not calibrated.",
    "calibration_contradicted": "But people's labels on these cases contradict its calibration.",
    "calibrate": (
        "Label a sample with `tallystick judge label` and run again, or use `tallystick judge calibrate FILE --suite "
        "SUITE`."
    ),
    "human_sample": "People have labelled {labelled:,} cases; the organisation asks for {wanted:,}.",
    "disagreement": "The judge differs from people on {seen}; the organisation allows {limit}.",
    "disagreement_unknown": "The judge has not been compared with people; the organisation allows {limit}.",
    # Reasons that rest on something other than outcomes
    "small_slice_missed": (
        "A slice with under {least} sealed cases is surely below the bar. To name it would give them away."
    ),
    "small_slice_open": (
        "A slice with under {least} sealed cases may be below the bar. Score its cases, or calibrate the judge."
    ),
    "too_few_sealed": (
        "Its {cases} in the holdout cannot be counted without giving one away: a slice needs {least} scored, and as "
        "many that set it apart from the others. Add cases, merge slices, or fix the errors."
    ),
    "sealed_unfinished": "Sealed cases count as unscored until the whole run has finished.",
    "partial": (
        "Passed: {passed:,} of the {taken:,} chosen from {total:,}. A partial run decides no rule and cannot be signed."
    ),
    "holdout_too_small": "The holdout has {cases} left, and needs {least}. Seal new ones.",
    "holdout_leaked": "The holdout has {cases} that leaked. Seal a new one without them.",
    "fault_unused": (
        "The fault found no call to strike. Add a case that makes such a call, or correct the fault's `tool`."
    ),
    "cap_reached": (
        "The cap of ${cap} was reached with {calls:,} calls to go. {how} A call counts at its `max_tokens` until it "
        "ends, so a lower one lets more of the cap be used."
    ),
    "run_again": "Run again to go on.",
    "one_call_needs": "One call needs ${least} of it.",
    "in_batches": "{calls:,} calls are waiting in batches. Run again with --batch to collect them, or with --cancel.",
    "recent": "{some} were added since {since}; at least {least:,} must be.",
    "add_recent": "Add new ones.",
    "date_them": "Date them, by a column `{column}` or their dataset's `date`.",
    "gap": "The gap between public and fresh cases is {gap}, {basis}, and at most {bound}; the limit is {limit}.",
    "gap_unknown": "The gap cannot be measured: {error}",
    "gap_score_references": "Score the references on every case.",
    "gap_score_the_rest": "Score the rest; if it is still open then, add cases.",
    "gap_extrapolated": "More cases alone may not settle it.",
    "gap_too_close": "The gap is so near the limit that no likely number of cases would settle it.",
    "gap_more_cases": "At these rates, roughly {public:,} public and {fresh:,} fresh cases would settle it.",
    "gap_more_references": (
        "At these rates, roughly {public:,} public and {fresh:,} fresh cases would settle it, or fewer with more "
        "references."
    ),
    # Reasons of the policy
    "clauses": "{first}; {second}",
    "statements": "{first}. {second}",
    # English shows a rule's own `reason` alone (`:.0` prints nothing). Other languages say which rule it is from.
    "asks_in_own_words": "{asking_rule:.0}{words}",
    "denies_in_own_words": "{denying_rule:.0}{words}",
    "rule_asks": "The rule {rule} asks for it",
    "rule_asks_for": "The rule {rule} asks for {detail}",
    "rule_forbids": "The rule {rule} forbids it",
    "rule_forbids_part": "The rule {rule} forbids {detail}",
    "rule_may_apply": "The rule {rule} may apply: {detail}",
    "rule_unevaluable": "The rule {rule}: {error}",
    "no_rule": "No rule allows this write",
    "untrusted": "Untrusted content has entered this conversation or job",
    "protected": "It would {what}. Only a person may do that, outside the agent",
    "maybe_protected": "It may {what}. Spell it out, or have it approved",
    "calls": "calls",
    "over_limit": "It would pass the limit of {limit} {what} per {per}",
    "over_limit_in_window": "It would pass the limit of {limit} {what} per {per} in {window}",
    # The built-in rule sets, and what each says would be lost
    "set_holds": "`{what}` {loss} ({rule})",
    "loses_outside_files": "removes or replaces files outside the project, of which no copy is kept",
    "loses_unsaved_files": "removes or replaces files of the project, and no copy is kept for this tool",
    "loses_unknown_files": "removes files at a path that cannot be resolved, and may be outside the project",
    "loses_remote_files": "removes or replaces files on another machine or in a container",
    "loses_permissions": "replaces the owners or permissions of a whole folder outside the project",
    "loses_disk": "erases what is on a disk or a volume",
    "loses_repository": "damages or removes a repository's `.git`, with every commit that was not pushed",
    "loses_remote_history": "overwrites the remote's history, with any commits that others have pushed",
    "loses_remote_branch": "deletes branches or tags on the remote",
    "loses_commits": "moves or deletes a branch or a tag, and so loses the commits that only it leads to",
    "loses_stash": "discards stashed changes",
    "loses_history": "rewrites the repository's history",
    "loses_reflog": "erases the records from which lost commits are recovered",
    "loses_worktree": "removes a working tree with its uncommitted changes",
    "loses_remote_settings": "removes a remote, with its settings and its tracking branches",
    "loses_data": "deletes or replaces data in a database or a queue",
    "loses_sql_objects": "drops a database, a table, a column or the like, with all that it holds",
    "loses_sql_rows": "deletes every row of a table",
    "loses_sql_values": "overwrites values in every row of a table",
    "loses_unread_sql": "runs SQL that cannot be read beforehand, and may destroy data",
    "loses_containers": "deletes containers, images or virtual machines, with the data in them",
    "loses_volumes": "deletes volumes with the data in them, such as a database's",
    "loses_cluster": "deletes or stops a cluster or what runs in it, and may delete its stored data",
    "loses_resources": "deletes cloud resources or secrets, with the data in them",
    "loses_infrastructure": "changes live infrastructure, and may replace or delete resources with their data",
    "loses_objects": "deletes stored objects or backups",
    "loses_hosted": "deletes or replaces something that a service hosts, such as a repository, an app or its data",
    "loses_deployment": "replaces what is live for users",
    "loses_publication": "publishes something, which others can copy before it is withdrawn",
    "loses_package": "withdraws a published package or access to it, which others may depend on",
    "loses_request": "asks a service to delete something",
    "loses_system": "removes this machine's jobs, accounts, keys or firewall rules, or stops it",
    "loses_settings": "removes or replaces settings of this machine, such as registry keys or the PATH",
    "loses_services": "stops, changes or removes a service of this machine",
    "loses_processes": "ends every program of that name, with any work that is not saved",
    "loses_unlisted": "may destroy something outside the project, of which no copy is kept",
    "loses_unread_command": "runs a command that cannot be read beforehand, and may destroy anything",
    # The guard's own reasons
    "surface_not_adopted": "The organisation has not adopted the surface {surface}",
    "invalid_arguments": "{about_arguments}",
    "preparation_failed": "{about_preparation}",
    "key_taken": "Its key is taken by another principal's action, {action}, which {how}. Do not retry it",
    "is_waiting": "is waiting to run",
    "may_have_run": "may have run",
    "already_ran": "already ran",
    "obscured": "It needs approval, and a sensitive value also stands in `{argument}`. Remove it from there",
    "destroys_unsaved": "It would destroy {path}, which could not be saved: {why}",
    "destroys_more_unsaved": "It would destroy {path} and {more:,} more, which could not be saved. The first: {why}",
    "unsaved_repository": "it holds another git repository or working tree",
    "unsaved_too_large": "it is larger than `snapshots.max_file_mb`",
    "unsaved_too_many": "the project has too many files, or folders too deep",
    "unsaved_unreadable": "it cannot be read",
    "unsaved_changing": "it was being written",
    "unsaved_no_room": "the copies have reached `snapshots.max_mb`",
    "unsaved_no_time": "time ran out, and the next command goes on saving",
    "nothing_saved": "The project's files could not be saved, so it could not be undone ({error})",
    "hook_saves_nothing": (
        "It would destroy files, and this hook saves no copies. Install it again with `tallystick install claude-code`"
    ),
    "changed_protected": "It changed {paths}, which is {what}. Only a person may do that.",
    "removed_repository": (
        "It removed the repository's `.git`, of which no copy is kept. Commits that were not pushed are lost."
    ),
    "changed_forbidden": "It changed {paths}, which the rule {rule} forbids.",
    "changed_unasked": "It changed {paths} without the approval that the rule {rule} asks for.",
    "project_gone": "It ran in {folder}, which is no longer there. Move the project back, and undo it again.",
    "undo_restore": "an undo would restore it",
    "undo_restored": "it is as it was before",
    "undo_not_its_own": "someone else's work, which an undo leaves",
    "undo_changed_since": "changed again since",
    "undo_shared": "{others} ran at the same time, and may have done it",
    "undo_uncertain": "it may be later work, since the command's end was not seen",
    "undo_only_copy": "it was moved here and cannot be put back, so it may be the only copy",
    "undo_no_copy": "there is no copy",
    "undo_blocked": "something else is now in its way",
    "renewal": "It would be a new attempt",
    "unreleased": "The agent is not released: {why}",
    "repeat": "It would repeat action {action}",
    "retry": "It may be a retry of action {action}, whose outcome was lost",
    "paused": "A person has paused all writes",
    "paused_tool": "A person has paused writes by {tool}",
    "held_by_gap": "{about_gap}",
    "alike_on_another_server": (
        "It may repeat action {action}, which is {state} and went to {server}, a server that is no longer in the "
        "settings"
    ),
    "alike_from_another_version": (
        "It may repeat action {action}, which is {state} and came from another version of this program"
    ),
    "alike_of_another_tool": (
        "It may repeat action {action}, which is {state}: its tool, {old}, is not in this program. If that was "
        'renamed, declare {new} with formerly="{old}", and if not, with distinct_from="{old}"'
    ),
    "needs_separation": (
        "It needs the assurance `separated`, so it cannot be approved. Make the call through the server"
    ),
    "group_too_small": "Besides the principal, the group {group} has too few members to approve it. Add one",
    # Why a person's decision is refused
    "approves_own": "{name} is the principal of action {action}. Someone else must approve it.",
    "settles_own": "{name} is the principal of action {action}. Someone else must settle it.",
    "approval_not_separated": (
        "Action {action} needs the assurance `separated`: an agent's token must propose it, and a named user must "
        "approve it in the console. See `tallystick serve`."
    ),
    "settling_not_separated": (
        "Action {action} needs the assurance `separated`: a named user must settle it in the console."
    ),
    "already_approved": "{name} has already approved action {action}. It needs another person too.",
    "code_still_runs": "The code of action {action} is still running. Wait for it, or stop its process.",
    "not_in_group": "{name} is not in the group {groups}, which decides on action {action}.",
    "just_moved": "Action {action} has just become {state}. Look at it again.",
    "no_such_move": "Action {action} is {state}. It can be {event} only when it is {allowed}.",
    "or": "{first} or {second}",
    # Why an action was not undone, or not all of it
    "may_still_run": "It has not run, and still may. Reject it.",
    "still_running": "It is still running.",
    "not_known_to_have_happened": "It is still running, or not known to have happened. Reconcile or resolve it first.",
    "no_compensation": "The tool {tool} has no compensation.",
    "not_declared": "The tool {tool} is not declared in this program.",
    "backup_erased": "Its arguments and backup have been erased.",
    "backup_lost_in_gap": "It ran in a gap of the ledger, and its backup was lost with that.",
    "copy_lost": "Its copy of the file has expired, or is on another machine.",
    "copies_elsewhere": (
        "Its copies are on the agent's machine. Run `tallystick actions undo {action}` in the project there."
    ),
    "copies_erased": "Its arguments and copies have been erased.",
    "no_copies": "It has no copies here: they have expired, or none were made.",
    "changed_no_files": "It changed none of the project's files. Whatever else it did remains.",
    "target_unreadable": "Its target cannot be read ({error}), so it may have changed.",
    "effect_gone": "Its target has changed since: the effect is no longer there.",
    "target_changed": "Its target has changed since, and the undo would overwrite that change.",
    "written_since": "A later action, {action}, may have changed its target. Undo that one first.",
    "compensation_unconfirmed": "The compensation ran, and no readback confirms it.",
    "files_unconfirmed": "The files were written, and no readback confirms it.",
    "undo_changed_nothing": "The undo changed nothing: {why}.",
    "took_no_effect": "it did not take effect",
    "restored": "Restored and read back: {paths:,}.",
    "rest_unknown": "What else it did is not known, so it still has to be resolved.",
    "paths_left": "Left as they are: {paths:,}. {named}. `tallystick actions show {action}` lists all.",
    "path_left": "{path} ({outlook})",
    # Why a request is void, or an outcome is lost
    "earlier_void": "Its earlier request, {action}, is void",
    "earlier_voided": "{why}, so its earlier request, {action}, is void",
    "expired": "It expired",
    "refused_again": "The call was made again, and the policy refused it",
    "forgotten": "The ledger has a gap, in which it may have run or been rejected",
    "asked_in_prompt": "The call was made again, and its principal was asked in Claude Code",
    "granted_unasked": "It needed a person's confirmation, and a program gave it",
    "covered_by_another": "Another request covers the call",
    "changed": "The {parts} changed",
    "approver_left": "Someone who approved it is no longer in the group",
    "new_reason": "There is a new reason to ask",
    "no_longer_a_repeat": "The call is no longer a repeat",
    "now_released": "The agent is now released",
    "no_reason_left": "There is no longer a reason to ask",
    "presumed": "The ledger has a gap, in which it may have run: {cause}",
    "waited_through_gap": "It was waiting before a gap in the ledger, in which it may have been approved and run",
    "no_trace": "A look found no trace of an attempt in the gap",
    "process_ended": "Its process ended, or could not record the outcome",
    "process_unseen": (
        "Its process, on another host or with another locks file, cannot be seen. It may still be running"
    ),
    # Why a call did not run as it was passed, or was settled anew
    "host_refused": "Claude Code did not allow it",
    "rewritten": "Its arguments were rewritten, which makes it another call",
    "skill_not_passed": "Another command of the same skill was not passed",
    "file_as_before": "The file is as it was before",
    "reached_proxy": "It reached the proxy, which guards it as its own action",
    "diverged": "It ran with other arguments than the guard had passed",
    "overruled": "It ran although the guard had not passed it",
    "interrupted": "The caller was interrupted before the tool started",
    "late_success": "The tool reported success after the action was settled as not applied",
    "late_receipt": "A receipt came after the action was settled as not applied",
    "found_after_all": "A readback found the effect after the action was settled as not applied",
    "approver_removed": "Someone who approved it is no longer an approver",
    "key_lost": "The ledger's key was lost",
    "earlier_may_have_happened": "The earlier attempt, {action}, may have happened after all",
    # Reasons about releases and earlier attempts
    "not_compared": "Not compared: {absence}",
    "all_rolled_back": "every release of {suite} was rolled back.",
    "released_under_other_name": (
        "{suite} has no release, but {other} has one on the same cases. If they are one suite, give it `name: "
        "{other}`. If not, waive this for its first release."
    ),
    "first_release": "{journal} has none of {suite}, so this is its first release.",
    "nothing_else_tests": "No other rule tests these cases. Add one, such as `pass_rate`.",
    "blocked_another_attempt": "It blocked another attempt of this candidate, in run {runs}.",
    "failures_with_attempts": "With run {runs}, {failed:,} failed; the limit is {limit:,.0f}.",
    "void_the_attempt": "If that no longer counts, say why with `tallystick release void RUN --reason TEXT`.",
    "and_more": "{some} and {more:,} more",
    # Reasons about a deployed build
    "build_unreadable": "The build could not be read again at the end of the run: {error}",
    "two_versions": "The run met two versions of the app, {old} and {new}. Run again when only one is deployed.",
    "version_unknown": "The first calls got no reply that gave the app's version. Run again.",
    "build_changed": "The build changed from {old} to {new} during the run. Run again.",
}
