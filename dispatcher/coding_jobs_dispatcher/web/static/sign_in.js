// Trades a token for a one-time link and follows it, so that the token is kept nowhere.

const form = document.querySelector("form");
const problem = document.getElementById("problem");

async function codeFor(token) {
  if (!/^[!-~]+$/.test(token)) throw new Error("That is not a token; `coding-jobs token create USER` prints one.");
  const headers = { Authorization: `Bearer ${token}`, "Content-Type": "application/json" };
  const response = await fetch("/api/v1/sign-in-links", { method: "POST", headers, body: "{}" }).catch(() => null);
  if (!response) throw new Error("The dispatcher does not answer; `coding-jobs up` starts it.");
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error.message);
  return answer.code;
}

form.onsubmit = async (event) => {
  event.preventDefault();
  try {
    const code = await codeFor(form.querySelector("input").value.trim());
    location.replace(`/sign-in?${new URLSearchParams({ code, next: form.dataset.next })}`);
  } catch (error) {
    problem.textContent = error.message.replaceAll("`", "");
    problem.parentNode.hidden = false;
  }
};
