// Conveniences only: local times, and text that is kept from one page to the next. Every decision works without it.
"use strict";

const DRAFT = "draft ";

function twoDigits(number) {
  return String(number).padStart(2, "0");
}

function zoneOf(moment) {
  const minutes = -moment.getTimezoneOffset();
  if (minutes === 0) return "UTC";
  const hours = `UTC${minutes < 0 ? "-" : "+"}${Math.floor(Math.abs(minutes) / 60)}`;
  return minutes % 60 === 0 ? hours : `${hours}:${twoDigits(Math.abs(minutes) % 60)}`;
}

// Only a <time> is rewritten, which no model's text can be. The server's own words stay in its title.
function showLocalTimes() {
  for (const element of document.querySelectorAll("time")) {
    const found = /^(\S+) (\S+) UTC$/.exec(element.textContent);
    if (!found) continue;
    const moment = new Date(`${found[1]}T${found[2]}Z`);
    const day = [moment.getFullYear(), moment.getMonth() + 1, moment.getDate()].map(twoDigits).join("-");
    const clock = [moment.getHours(), moment.getMinutes(), moment.getSeconds()].map(twoDigits).join(":");
    element.dateTime = moment.toISOString();
    element.title = element.textContent;
    element.textContent = `${day} ${clock} ${zoneOf(moment)}`;
  }
}

// Each day has its own offset, since summer time may begin between the two.
function searchByLocalDays(form) {
  form.addEventListener("formdata", ({ formData }) => {
    for (const [name, time] of [["since", "00:00"], ["until", "23:59"]]) {
      const day = formData.get(name);
      formData.set(`${name}_offset`, day ? -new Date(`${day}T${time}`).getTimezoneOffset() : "");
    }
    for (const [name, value] of [...formData]) {
      if (value === "") formData.delete(name);
    }
  });
}

// A draft stays in this tab, and belongs to one user. It ends with its decision, or at signing out.
function keepDrafts() {
  const keyOf = (action) => `${DRAFT}${document.body.dataset.user} ${action}`;
  const decided = document.querySelector("[data-decided]");
  if (decided) sessionStorage.removeItem(keyOf(decided.dataset.decided));
  for (const field of document.querySelectorAll("[data-draft]")) {
    const key = keyOf(field.dataset.draft);
    field.value ||= sessionStorage.getItem(key) ?? "";
    field.addEventListener("input", () => sessionStorage.setItem(key, field.value));
  }
  document.querySelector("form[action='/sign-out']")?.addEventListener("submit", () => {
    for (const key of Object.keys(sessionStorage)) {
      if (key.startsWith(DRAFT)) sessionStorage.removeItem(key);
    }
  });
}

showLocalTimes();
document.querySelectorAll("form[data-local-days]").forEach(searchByLocalDays);
keepDrafts();
